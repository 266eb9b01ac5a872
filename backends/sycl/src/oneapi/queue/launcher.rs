//! A lane's SYCL queue, with the device that it belongs to.

use std::sync::Arc;

use laneway_device::{Result, RowBuffer};

use crate::oneapi::driver::{Context, SyclStream};
use crate::oneapi::shared::{Bf16Rows, Product};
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

    /// The first `rows` rows of `x`. Fails if it is another device's.
    pub fn operand(&self, rows: usize, x: &Operand) -> Result<Bf16Rows> {
        Ok(Bf16Rows { start: x.on(&self.context)?.cast(), rows, width: x.size().1 })
    }

    /// Describes the product of `x` and `weights`. Fails if the weights are another device's.
    pub fn product(&self, x: Bf16Rows, weights: &Matrix) -> Result<Product> {
        let ((outputs, inputs), weights) = (weights.size(), weights.on(&self.context)?.cast());
        Ok(Product { x: x.start, weights, rows: x.rows, outputs, inputs })
    }
}

impl Drop for Launcher {
    /// Waits for the SYCL queue's work now. A buffer that is dropped later could not wait for that
    /// work, since the queue will be gone.
    fn drop(&mut self) {
        self.stream.drain();
    }
}
