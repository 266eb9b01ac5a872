//! Turns the CUDA driver's status codes into errors.

use std::ffi::c_uint;

use cudarc::driver::sys::cudaError_enum::{self, *};
use laneway_device::{DeviceError, Result};

use crate::api;

/// What a call of the driver returns. It may be a number that only a newer driver knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(c_uint);

impl Status {
    pub const SUCCESS: Self = Self(CUDA_SUCCESS as c_uint);

    pub fn is(self, known: cudaError_enum) -> bool {
        self.0 == known as c_uint
    }
}

/// The statuses after which the context refuses every call.
const FATAL: [cudaError_enum; 13] = [
    CUDA_ERROR_ASSERT,
    CUDA_ERROR_CONTEXT_IS_DESTROYED,
    CUDA_ERROR_DEINITIALIZED,
    CUDA_ERROR_ECC_UNCORRECTABLE,
    CUDA_ERROR_HARDWARE_STACK_ERROR,
    CUDA_ERROR_ILLEGAL_ADDRESS,
    CUDA_ERROR_ILLEGAL_INSTRUCTION,
    CUDA_ERROR_INVALID_ADDRESS_SPACE,
    CUDA_ERROR_INVALID_PC,
    CUDA_ERROR_LAUNCH_FAILED,
    CUDA_ERROR_LAUNCH_TIMEOUT,
    CUDA_ERROR_MISALIGNED_ADDRESS,
    CUDA_ERROR_UNKNOWN,
];

pub fn unavailable(cause: impl Into<String>) -> DeviceError {
    DeviceError::Unavailable { device: "CUDA", cause: cause.into() }
}

/// Turns the status of an attempt to do `what` into a result.
pub fn check(what: &str, status: Status) -> Result<()> {
    if status == Status::SUCCESS {
        return Ok(());
    }
    let name = api::name_of(status).unwrap_or(c"unnamed").to_string_lossy();
    let cause = format!("status {} ({name}) when trying to {what}", status.0);
    let is_fatal = FATAL.into_iter().any(|fatal| status.is(fatal));
    Err(if is_fatal { DeviceError::Lost(cause) } else { DeviceError::Failed(cause) })
}
