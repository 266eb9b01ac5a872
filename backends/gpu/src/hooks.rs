//! For tests: ways to make a GPU take paths that a healthy, modern card never takes.

use laneway_device::Result;

use crate::driver::{Blas, Card, Handle, Strided};
use crate::{Driver, Gpu};

impl<D: Driver> Gpu<D> {
    /// Opens a GPU and treats it as an older or a smaller one, by changing its description.
    pub fn posing(ordinal: usize, change: impl FnOnce(&mut Card)) -> Result<Self> {
        let driver = D::open(ordinal)?;
        let mut card = driver.card().clone();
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

/// Gives the library an invalid argument in every call that has several products.
#[derive(Debug)]
pub struct FailingBatches(pub Box<dyn Blas>);

impl Blas for FailingBatches {
    unsafe fn multiply(&self, stream: Handle, products: Strided) -> Result<()> {
        let out_width = if products.count > 1 { 0 } else { products.out_width };
        // SAFETY: by the caller's promise, and the library refuses a width of 0 before it runs.
        unsafe { self.0.multiply(stream, Strided { out_width, ..products }) }
    }
}
