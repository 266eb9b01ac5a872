//! Turns the CUDA driver's status codes into errors.

use std::ffi::c_uint;

use cudarc::driver::sys::cudaError_enum::{self, *};
use laneway_device::{DeviceError, Result};
use laneway_gpu::driver::Status;

use crate::api;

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

pub const INTERFACE: &str = "CUDA";

pub fn unavailable(cause: impl Into<String>) -> DeviceError {
    DeviceError::Unavailable { device: INTERFACE, cause: cause.into() }
}

/// Turns the status of an attempt to do `what` into a result.
pub fn check(what: &str, status: Status) -> Result<()> {
    if status == Status::SUCCESS {
        return Ok(());
    }
    let is_fatal = FATAL.into_iter().any(|fatal| status.0 == fatal as c_uint);
    Err(status.error(what, api::name_of(status).unwrap_or(c"unnamed"), is_fatal))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_named_statuses_have_cudas_numbers() {
        for (ours, theirs) in [
            (Status::SUCCESS, CUDA_SUCCESS),
            (Status::INVALID_VALUE, CUDA_ERROR_INVALID_VALUE),
            (Status::OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY),
            (Status::NO_DEVICE, CUDA_ERROR_NO_DEVICE),
        ] {
            assert_eq!(ours.0, theirs as c_uint, "{theirs:?}");
        }
    }
}
