//! Which devices this machine has, why it lacks the others, and whether one computes correctly.

#[cfg(feature = "conformance")]
use laneway_device::conformance::{self, Check};
use laneway_device::{Bytes, Device, DeviceError, Info};

#[cfg(not(all(feature = "cuda", feature = "hip", feature = "sycl")))]
use super::open::not_built;
use super::open::{Result, Task, on};
use super::{DeviceChoice, Placement};

/// One kind of device, and the devices of that kind that this machine has.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceKind {
    /// `cpu`, `cuda`, `hip` or `sycl`, which is also the name of its cargo feature.
    pub name: &'static str,
    /// Whether this build has that feature.
    pub built_in: bool,
    /// The devices that can be opened.
    pub found: Vec<FoundDevice>,
    /// Why no device was found, or why some that the driver lists can't be opened.
    pub faults: Vec<DeviceError>,
}

/// A device that can be opened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FoundDevice {
    /// What to give [`Loader::device`](crate::Loader::device).
    pub choice: DeviceChoice,
    /// A description of the processor or card, and of the kernels that it uses.
    pub name: String,
    /// The device's free memory, if it has memory of its own.
    pub free_memory: Option<Bytes>,
}

/// Lists every kind of device, built in or not. It opens each device for a moment, and so blocks.
///
/// ```
/// for device in laneway::devices().iter().flat_map(|kind| &kind.found) {
///     println!("{}: {}", device.choice, device.name);
/// }
/// ```
pub fn devices() -> Vec<DeviceKind> {
    #[cfg(feature = "cuda")]
    let cuda = laneway_cuda::Cuda::count();
    #[cfg(not(feature = "cuda"))]
    let cuda = Err(not_built("CUDA", "cuda"));
    #[cfg(feature = "hip")]
    let hip = laneway_hip::Hip::count();
    #[cfg(not(feature = "hip"))]
    let hip = Err(not_built("HIP", "hip"));
    #[cfg(feature = "sycl")]
    let sycl = laneway_sycl::devices().map(|found| found.len());
    #[cfg(not(feature = "sycl"))]
    let sycl = Err(not_built("SYCL", "sycl"));
    vec![
        DeviceKind::survey("cpu", cfg!(feature = "cpu"), Ok(1), |_| DeviceChoice::Cpu),
        DeviceKind::survey("cuda", cfg!(feature = "cuda"), cuda, DeviceChoice::Cuda),
        DeviceKind::survey("hip", cfg!(feature = "hip"), hip, DeviceChoice::Hip),
        DeviceKind::survey("sycl", cfg!(feature = "sycl"), sycl, DeviceChoice::Sycl),
    ]
}

impl DeviceKind {
    fn survey(
        name: &'static str,
        built_in: bool,
        count: Result<usize>,
        nth: fn(usize) -> DeviceChoice,
    ) -> Self {
        let (mut found, mut faults) = (Vec::new(), Vec::from_iter(count.clone().err()));
        for choice in (0..count.unwrap_or(0)).map(nth) {
            match on(&Placement { choice, ..Placement::default() }, Describe) {
                Ok(Info { name, free_memory, .. }) => {
                    found.push(FoundDevice { choice, name, free_memory });
                }
                Err(fault) => faults.push(fault),
            }
        }
        Self { name, built_in, found, faults }
    }
}

struct Describe;

impl Task for Describe {
    type Output = Info;

    fn run<D: Device>(self, open: impl Fn() -> Result<D>) -> Result<Info> {
        Ok(open()?.info())
    }
}

#[cfg(feature = "conformance")]
impl FoundDevice {
    /// Runs the conformance suite on this device. The call can block for several minutes.
    pub fn test(&self) -> Result<Vec<Check>> {
        on(&Placement { choice: self.choice, ..Placement::default() }, Conform)
    }
}

#[cfg(feature = "conformance")]
struct Conform;

#[cfg(feature = "conformance")]
impl Task for Conform {
    type Output = Vec<Check>;

    fn run<D: Device>(self, open: impl Fn() -> Result<D>) -> Result<Vec<Check>> {
        Ok(conformance::report(open))
    }
}
