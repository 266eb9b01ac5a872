//! Opens a device of any kind, for code that is generic over devices.

use laneway_device::{Device, DeviceError};

use super::{DeviceChoice, Placement};

/// The result of opening a device, or of a [`Task`] on it.
pub(super) type Result<T, E = DeviceError> = std::result::Result<T, E>;

/// Something to do with a device whose type is known only at run time.
pub(super) trait Task {
    type Output;

    /// Does the task. Each call of `open` opens a new instance of the device.
    #[cfg_attr(
        not(any(feature = "cpu", feature = "cuda", feature = "hip", feature = "sycl")),
        expect(dead_code)
    )]
    fn run<D: Device>(self, open: impl Fn() -> Result<D>) -> Result<Self::Output>;
}

/// Runs `task` on the device that `placement` names. Here `Auto` means the first CUDA card.
#[cfg_attr(
    not(any(feature = "cpu", feature = "cuda", feature = "hip", feature = "sycl")),
    expect(unused_variables)
)]
pub(super) fn on<T: Task>(placement: &Placement, task: T) -> Result<T::Output> {
    match placement.choice {
        DeviceChoice::Auto => {
            on(&Placement { choice: DeviceChoice::Cuda(0), ..placement.clone() }, task)
        }
        #[cfg(feature = "cpu")]
        DeviceChoice::Cpu => task.run(|| cpu(placement)),
        #[cfg(not(feature = "cpu"))]
        DeviceChoice::Cpu => Err(not_built("the CPU", "cpu")),
        #[cfg(feature = "cuda")]
        DeviceChoice::Cuda(n) => task.run(|| {
            let gpu = laneway_cuda::Cuda::new(n)?.host_cores(host_cores(placement)?);
            Ok(gpu.kernel_cache(placement.kernel_cache.clone()))
        }),
        #[cfg(not(feature = "cuda"))]
        DeviceChoice::Cuda(_) => Err(not_built("CUDA", "cuda")),
        #[cfg(feature = "hip")]
        DeviceChoice::Hip(n) => task.run(|| {
            let gpu = laneway_hip::Hip::new(n)?.host_cores(host_cores(placement)?);
            Ok(gpu.kernel_cache(placement.kernel_cache.clone()))
        }),
        #[cfg(not(feature = "hip"))]
        DeviceChoice::Hip(_) => Err(not_built("HIP", "hip")),
        #[cfg(feature = "sycl")]
        DeviceChoice::Sycl(n) => task.run(|| laneway_sycl::Sycl::new(n)),
        #[cfg(not(feature = "sycl"))]
        DeviceChoice::Sycl(_) => Err(not_built("SYCL", "sycl")),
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

#[cfg(not(all(feature = "cpu", feature = "cuda", feature = "hip", feature = "sycl")))]
pub(super) fn not_built(device: &'static str, feature: &str) -> DeviceError {
    DeviceError::Unavailable { device, cause: format!("this build lacks the `{feature}` feature") }
}
