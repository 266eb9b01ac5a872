//! Counts and opens the devices of any kind that this build has.

use laneway_device::{Device, DeviceError, Info};
use laneway_models::Split;

use super::{DeviceChoice, Placement};

pub(super) type Result<T, E = DeviceError> = std::result::Result<T, E>;

/// What can be done with a device whose type is known only at run time. Any function that opens a
/// device implements this, and each method opens the device anew.
pub(super) trait Opener {
    fn info(&self) -> Result<Info>;

    /// Sets the device up as `placement` says, and makes it the next stage of `split`.
    fn append(&self, placement: &Placement, split: Split, layers: Option<u32>) -> Result<Split>;

    /// Runs the conformance suite.
    #[cfg(feature = "conformance")]
    fn test(&self) -> Vec<crate::device::DeviceCheck>;
}

impl<D: Device, F: Fn() -> Result<D>> Opener for F {
    fn info(&self) -> Result<Info> {
        Ok(self()?.info())
    }

    fn append(&self, placement: &Placement, split: Split, layers: Option<u32>) -> Result<Split> {
        Ok(split.stage(placement.set_up(self()?)?, layers))
    }

    #[cfg(feature = "conformance")]
    fn test(&self) -> Vec<crate::device::DeviceCheck> {
        laneway_device::conformance::report(self)
    }
}

/// The opener of the device `choice`, with the settings of `placement`. Here `Auto` means the first
/// CUDA card.
#[allow(unreachable_patterns, reason = "a build may have every kind of device")]
pub(super) fn opener(choice: DeviceChoice, placement: &Placement) -> Result<Box<dyn Opener + '_>> {
    match choice {
        DeviceChoice::Auto => opener(DeviceChoice::Cuda(0), placement),
        #[cfg(feature = "cpu")]
        DeviceChoice::Cpu => Ok(Box::new(|| cpu(placement))),
        #[cfg(feature = "cuda")]
        DeviceChoice::Cuda(n) => Ok(Box::new(move || {
            let gpu = laneway_cuda::Cuda::new(n)?.host_cores(host_cores(placement)?);
            Ok(gpu.kernel_cache(placement.kernel_cache.clone()))
        })),
        #[cfg(feature = "hip")]
        DeviceChoice::Hip(n) => Ok(Box::new(move || {
            let gpu = laneway_hip::Hip::new(n)?.host_cores(host_cores(placement)?);
            Ok(gpu.kernel_cache(placement.kernel_cache.clone()))
        })),
        #[cfg(feature = "sycl")]
        DeviceChoice::Sycl(n) => Ok(Box::new(move || laneway_sycl::Sycl::new(n))),
        _ => Err(not_built(choice)),
    }
}

/// How many devices this machine has of the same kind as `choice`.
pub(super) fn count(choice: DeviceChoice) -> Result<usize> {
    match choice {
        DeviceChoice::Cpu => Ok(1),
        #[cfg(feature = "cuda")]
        DeviceChoice::Cuda(_) => laneway_cuda::Cuda::count(),
        #[cfg(feature = "hip")]
        DeviceChoice::Hip(_) => laneway_hip::Hip::count(),
        #[cfg(feature = "sycl")]
        DeviceChoice::Sycl(_) => laneway_sycl::devices().map(|found| found.len()),
        _ => Err(not_built(choice)),
    }
}

#[cfg(feature = "cpu")]
fn cpu(placement: &Placement) -> Result<laneway_cpu::Cpu> {
    match placement.isa {
        Some(isa) => laneway_cpu::Cpu::with_isa(isa, placement.threads),
        None => laneway_cpu::Cpu::new(placement.threads),
    }
}

/// The CPU cores that compute experts missing from a GPU's expert cache. They round differently
/// from the GPU, so this is `None` unless the user has set `host_misses`.
#[cfg(any(feature = "cuda", feature = "hip"))]
#[cfg_attr(not(feature = "cpu"), expect(unused_variables))]
fn host_cores(
    placement: &Placement,
) -> Result<Option<std::sync::Arc<dyn laneway_device::host::HostCores>>> {
    #[cfg(feature = "cpu")]
    if placement.host_misses {
        return Ok(Some(std::sync::Arc::new(cpu(placement)?)));
    }
    Ok(None)
}

fn not_built(choice: DeviceChoice) -> DeviceError {
    let (device, feature) = match choice {
        DeviceChoice::Cpu => ("the CPU", "cpu"),
        DeviceChoice::Auto | DeviceChoice::Cuda(_) => ("CUDA", "cuda"),
        DeviceChoice::Hip(_) => ("HIP", "hip"),
        DeviceChoice::Sycl(_) => ("SYCL", "sycl"),
    };
    DeviceError::Unavailable { device, cause: format!("this build lacks the `{feature}` feature") }
}
