//! A lane's stream, and the checks on what is handed to it.

use std::sync::Arc;

use laneway_device::Result;
use laneway_gpu::host::Grid;

use crate::Matrix;
use crate::oneapi::buffers::Raw;
use crate::oneapi::driver::{Context, Stream};
use crate::oneapi::native::Product;

#[derive(Debug)]
pub struct Launcher {
    pub context: Arc<Context>,
    pub stream: Arc<Stream>,
}

impl Launcher {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        Ok(Self { context: context.clone(), stream: context.stream()? })
    }

    /// The product of `rows` rows of `x` and `weights`, if they fit each other.
    pub fn product(&self, rows: usize, x: &Grid<2, Raw>, weights: &Matrix) -> Result<Product> {
        let (outputs, inputs) = weights.size();
        let (x, weights) =
            (x.holding(&self.context, rows, inputs)?.cast(), weights.on(&self.context)?.cast());
        Ok(Product { x, weights, rows, outputs, inputs })
    }
}

impl Drop for Launcher {
    /// Once the stream is gone, a buffer that is dropped can no longer wait for it.
    fn drop(&mut self) {
        self.stream.drain();
    }
}
