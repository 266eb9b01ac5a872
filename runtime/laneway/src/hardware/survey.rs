//! Which devices this machine has, why it lacks the others, and whether one computes correctly.

use laneway_device::{Bytes, DeviceError, Info};

use super::open::{count, opener};
use super::{DeviceChoice, Placement};

/// One kind of device, and the devices of that kind that this machine has.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceKind {
    /// `cpu`, `cuda`, `hip` or `sycl`, which is also the name of its cargo feature.
    pub name: &'static str,
    /// Whether this build has the cargo feature for this kind of device.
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
    vec![
        DeviceKind::survey("cpu", cfg!(feature = "cpu"), |_| DeviceChoice::Cpu),
        DeviceKind::survey("cuda", cfg!(feature = "cuda"), DeviceChoice::Cuda),
        DeviceKind::survey("hip", cfg!(feature = "hip"), DeviceChoice::Hip),
        DeviceKind::survey("sycl", cfg!(feature = "sycl"), DeviceChoice::Sycl),
    ]
}

impl DeviceKind {
    /// Tries to open each device of one kind. `nth` names the device with a given ordinal.
    fn survey(name: &'static str, built_in: bool, nth: fn(usize) -> DeviceChoice) -> Self {
        let (count, placement) = (count(nth(0)), Placement::default());
        let (mut found, mut faults) = (Vec::new(), Vec::from_iter(count.clone().err()));
        for choice in (0..count.unwrap_or(0)).map(nth) {
            match opener(choice, &placement).and_then(|device| device.info()) {
                Ok(Info { name, free_memory, .. }) => {
                    found.push(FoundDevice { choice, name, free_memory });
                }
                Err(fault) => faults.push(fault),
            }
        }
        Self { name, built_in, found, faults }
    }
}

#[cfg(feature = "conformance")]
impl FoundDevice {
    /// Runs the conformance suite on this device. The call can block for several minutes.
    pub fn test(&self) -> Result<Vec<crate::device::DeviceCheck>, DeviceError> {
        opener(self.choice, &Placement::default()).map(|device| device.test())
    }
}
