//! The SYCL device, on the first one that this machine has. `.ci/sycl.sh` runs these.

mod conformance;
mod experts;
mod models;

use laneway_device::groups::ExpertMatmul;
use laneway_sycl::Sycl;

fn open() -> Sycl {
    Sycl::new(0).unwrap_or_else(|error| panic!("{error}"))
}

/// A device that batches its experts even on a CPU.
fn sorted() -> Sycl {
    open().expert_matmul(ExpertMatmul::Sorted)
}
