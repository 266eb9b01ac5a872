//! For tests: ways to make a SYCL device take paths that the CPU runtime never takes.

use laneway_device::Bytes;

use super::Sycl;

/// The changes that tests have asked for.
#[derive(Default)]
pub struct Hooks {
    pub fails_batches: bool,
    pub largest_allocation: Option<Bytes>,
}

impl Sycl {
    /// Gives every `gemm_batch` an argument on which oneMKL throws.
    #[must_use]
    pub fn failing_batches(self) -> Self {
        self.context.hooks.lock().fails_batches = true;
        self
    }

    /// Treats the driver as one that allocates at most `size` at once.
    #[must_use]
    pub fn largest_allocation(self, size: Bytes) -> Self {
        self.context.hooks.lock().largest_allocation = Some(size);
        self
    }
}
