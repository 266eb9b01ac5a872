//! A lane's SYCL queue, with the device that it belongs to.

use std::sync::Arc;

use laneway_device::Result;

use crate::oneapi::driver::{Context, SyclStream};
use crate::oneapi::native::Product;
use crate::{Matrix, Operand};

#[derive(Debug)]
pub struct Launcher {
    pub context: Arc<Context>,
    pub stream: Arc<SyclStream>,
}

impl Launcher {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        Ok(Self { context: context.clone(), stream: context.stream()? })
    }

    /// Describes the product of `rows` rows of `x` and `weights`. Fails if either is another
    /// device's.
    pub fn product(&self, rows: usize, x: &Operand, weights: &Matrix) -> Result<Product> {
        let (outputs, inputs) = weights.size();
        let (x, weights) = (x.on(&self.context)?.cast(), weights.on(&self.context)?.cast());
        Ok(Product { x, weights, rows, outputs, inputs })
    }
}

impl Drop for Launcher {
    /// Waits for the SYCL queue's work now. A buffer that is dropped later could not wait for that
    /// work, since the queue will be gone.
    fn drop(&mut self) {
        self.stream.drain();
    }
}
