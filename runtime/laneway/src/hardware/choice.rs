//! Parses and prints the names by which a user chooses a device, such as `cuda:1`.

use std::str::FromStr;

/// Where a model should run.
///
/// ```
/// use laneway::DeviceChoice;
///
/// assert_eq!("cuda".parse(), Ok(DeviceChoice::Cuda(0)));
/// assert_eq!(DeviceChoice::Sycl(1).to_string(), "sycl:1");
/// ```
#[derive(Clone, Copy, Debug, Default, derive_more::Display, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// The first CUDA card if there is one with kernels for the model, and otherwise the CPU.
    #[default]
    #[display("auto")]
    Auto,
    /// The host's CPU.
    #[display("cpu")]
    Cpu,
    /// The CUDA card with this ordinal.
    #[display("cuda:{_0}")]
    Cuda(usize),
    /// The AMD card with this ordinal.
    #[display("hip:{_0}")]
    Hip(usize),
    /// The SYCL device with this ordinal. GPUs come first.
    #[display("sycl:{_0}")]
    Sycl(usize),
}

/// A name that is not a [`DeviceChoice`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a device is auto, cpu, cuda, hip or sycl, and the last three may add an ordinal: cuda:1")]
#[non_exhaustive]
pub struct UnknownDevice;

impl FromStr for DeviceChoice {
    type Err = UnknownDevice;

    fn from_str(name: &str) -> Result<Self, UnknownDevice> {
        let (kind, ordinal) = name.split_once(':').unwrap_or((name, "0"));
        match (name, kind, ordinal.parse()) {
            ("auto", ..) => Ok(Self::Auto),
            ("cpu", ..) => Ok(Self::Cpu),
            (_, "cuda", Ok(ordinal)) => Ok(Self::Cuda(ordinal)),
            (_, "hip", Ok(ordinal)) => Ok(Self::Hip(ordinal)),
            (_, "sycl", Ok(ordinal)) => Ok(Self::Sycl(ordinal)),
            _ => Err(UnknownDevice),
        }
    }
}
