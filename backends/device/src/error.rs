//! What can go wrong on a device.

use crate::Bytes;

/// The result of a device call.
pub type Result<T> = std::result::Result<T, DeviceError>;

/// Why a device call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DeviceError {
    /// The device, its driver or a library that it needs is not on this machine.
    #[error("{device} is not available: {cause}")]
    Unavailable {
        /// The kind of device.
        device: &'static str,
        /// What is missing, and what to do about it.
        cause: String,
    },
    /// The device has no kernel for one of the model's operations, or for one of its sizes.
    #[error("this device can't run the model: {0}")]
    Unsupported(String),
    /// An allocation failed.
    #[error("out of memory: {size} for {purpose}")]
    OutOfMemory {
        /// What the memory was for.
        purpose: &'static str,
        /// How much was asked for.
        size: Bytes,
    },
    /// The arguments of a call don't agree with each other. Nothing was run.
    #[error("bad arguments to a device: {0}")]
    BadArguments(String),
    /// One call failed, but the device can still be used.
    #[error("a device call failed: {0}")]
    Failed(String),
    /// The device has failed for good, and can run no more work.
    #[error("the device is lost: {0}")]
    Lost(String),
}
