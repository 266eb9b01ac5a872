//! Turns the HIP runtime's status codes into errors.

use std::ffi::{CStr, c_uint};

use hip_runtime_sys::hipError_t::{self, *};
use laneway_device::{DeviceError, Result};
use laneway_gpu::driver::Status;

use crate::runtime::hipGetErrorName;

/// The statuses after which nothing on the GPU can be trusted.
const FATAL: [hipError_t; 9] = [
    hipErrorAssert,
    hipErrorContextIsDestroyed,
    hipErrorDeinitialized,
    hipErrorECCNotCorrectable,
    hipErrorIllegalAddress,
    hipErrorLaunchFailure,
    hipErrorLaunchTimeOut,
    hipErrorPriorLaunchFailure,
    hipErrorUnknown,
];

pub fn unavailable(cause: impl Into<String>) -> DeviceError {
    DeviceError::Unavailable { device: crate::card::INTERFACE, cause: cause.into() }
}

/// Turns the status of an attempt to do `what` into a result.
pub fn check(what: &str, status: Status) -> Result<()> {
    if status == Status::SUCCESS {
        return Ok(());
    }
    let is_fatal = FATAL.into_iter().any(|fatal| status.0 == fatal as c_uint);
    // SAFETY: the runtime has a name for every number, which ends with a NUL and is never freed.
    Err(status.error(what, unsafe { CStr::from_ptr(hipGetErrorName(status)) }, is_fatal))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_named_statuses_have_hips_numbers() {
        for (ours, theirs) in [
            (Status::SUCCESS, hipSuccess),
            (Status::INVALID_VALUE, hipErrorInvalidValue),
            (Status::OUT_OF_MEMORY, hipErrorOutOfMemory),
            (Status::NO_DEVICE, hipErrorNoDevice),
        ] {
            assert_eq!(ours.0, theirs as c_uint, "{theirs:?}");
        }
    }

    #[test]
    fn any_status_is_an_error_with_its_number() {
        let newer = check("copy", Status(911));
        assert!(matches!(&newer, Err(DeviceError::Failed(it)) if it.contains("911")), "{newer:?}");
        let cause = "status 700 (hipErrorIllegalAddress) when trying to copy";
        assert_eq!(check("copy", Status(700)), Err(DeviceError::Lost(cause.into())));
    }
}
