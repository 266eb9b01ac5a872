//! The SYCL device, on the first one that this machine has. `.ci/sycl.sh` runs these.

mod conformance;
mod experts;
mod models;

use laneway_device::Device;
use laneway_device::groups::{ExpertMatmul, Slack};
use laneway_sycl::Sycl;

fn open() -> Sycl {
    Sycl::new(0).unwrap_or_else(|error| panic!("{error}"))
}

fn grouping(matmul: ExpertMatmul, slack: Slack) -> Sycl {
    let mut device = open();
    device.group_experts(matmul, slack).unwrap();
    device
}

/// A device that batches its experts' matmuls even on a CPU, where by default they would run one by
/// one.
fn sorted() -> Sycl {
    grouping(ExpertMatmul::Sorted, Slack::default())
}
