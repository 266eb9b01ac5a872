//! Turns the driver's answers into errors.

use cudarc::driver::sys::CUresult;
use laneway_device::{DeviceError, Result};

pub fn unavailable(cause: impl Into<String>) -> DeviceError {
    DeviceError::Unavailable { device: "CUDA", cause: cause.into() }
}

/// Turns the status of an attempt to do `what` into a result.
pub fn check(what: &str, status: CUresult) -> Result<()> {
    use CUresult::*;
    let cause = || format!("{status:?} when trying to {what}");
    match status {
        CUDA_SUCCESS => Ok(()),
        // After one of these, the context refuses every call.
        CUDA_ERROR_ASSERT
        | CUDA_ERROR_CONTEXT_IS_DESTROYED
        | CUDA_ERROR_DEINITIALIZED
        | CUDA_ERROR_ECC_UNCORRECTABLE
        | CUDA_ERROR_HARDWARE_STACK_ERROR
        | CUDA_ERROR_ILLEGAL_ADDRESS
        | CUDA_ERROR_ILLEGAL_INSTRUCTION
        | CUDA_ERROR_INVALID_ADDRESS_SPACE
        | CUDA_ERROR_INVALID_PC
        | CUDA_ERROR_LAUNCH_FAILED
        | CUDA_ERROR_LAUNCH_TIMEOUT
        | CUDA_ERROR_MISALIGNED_ADDRESS
        | CUDA_ERROR_UNKNOWN => Err(DeviceError::Lost(cause())),
        _ => Err(DeviceError::Failed(cause())),
    }
}
