//! For tests: ways to make a GPU take paths that a healthy, modern card never takes.

use laneway_device::Result;

use crate::driver::Card;
use crate::{Driver, Gpu};

impl<D: Driver> Gpu<D> {
    /// Opens a GPU and treats it as an older or a smaller one, by changing its description.
    pub fn posing(ordinal: usize, change: impl FnOnce(&mut Card)) -> Result<Self> {
        let (driver, mut card) = D::open(ordinal)?;
        change(&mut card);
        Ok(Self::over(driver, card))
    }

    /// Makes the vendor's library refuse every batch of several experts.
    #[must_use]
    pub fn failing_batches(mut self) -> Self {
        self.setup.fails_batches = true;
        self
    }
}
