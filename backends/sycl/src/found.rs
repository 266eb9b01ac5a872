//! Which SYCL devices this machine has, or why it has none.

use std::fmt;

use laneway_device::{Bytes, DeviceError, Result};

/// A device that can be opened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Found {
    /// The number to pass to `Sycl::new` to open this device.
    pub ordinal: usize,
    /// The device's name and its driver's name. A GPU with two drivers is found twice.
    pub name: String,
    /// What sort of processor it is.
    pub kind: Kind,
    /// The device's total memory.
    pub memory: Bytes,
}

/// A sort of processor. [`devices`] lists devices in the order of these variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Kind {
    /// A graphics processor.
    Gpu,
    /// The host's processor.
    Cpu,
    /// Any other accelerator.
    Other,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Gpu => "GPU",
            Self::Cpu => "CPU",
            Self::Other => "accelerator",
        })
    }
}

/// Lists the devices that have unified shared memory, GPUs first.
///
/// # Errors
///
/// [`DeviceError::Unavailable`], with the cause, if there are none.
pub fn devices() -> Result<Vec<Found>> {
    #[cfg(feature = "oneapi")]
    return Ok(crate::oneapi::search()?.into_iter().map(|card| card.found).collect());
    #[cfg(not(feature = "oneapi"))]
    Err(unavailable("this build of laneway-sycl lacks the `oneapi` feature"))
}

pub(crate) fn unavailable(cause: impl fmt::Display) -> DeviceError {
    DeviceError::Unavailable { device: "SYCL", cause: cause.to_string() }
}
