//! Turns the HIP runtime's status codes into errors.

use std::ffi::{CStr, c_uint};

use hip_runtime_sys::hipError_t::{self, *};
use laneway_device::{DeviceError, Result};

use crate::runtime::hipGetErrorName;

/// What a call of the runtime returns. It may be a number that only a newer ROCm knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(c_uint);

impl Status {
    pub const SUCCESS: Self = Self(hipSuccess as c_uint);

    pub fn is(self, known: hipError_t) -> bool {
        self.0 == known as c_uint
    }
}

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
    // SAFETY: the runtime has a name for every number, which ends with a NUL and is never freed.
    let name = unsafe { CStr::from_ptr(hipGetErrorName(status)) }.to_string_lossy();
    let cause = format!("status {} ({name}) when trying to {what}", status.0);
    let is_fatal = FATAL.into_iter().any(|fatal| status.is(fatal));
    Err(if is_fatal { DeviceError::Lost(cause) } else { DeviceError::Failed(cause) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_status_is_an_error_with_its_number() {
        let newer = check("copy", Status(911));
        assert!(matches!(&newer, Err(DeviceError::Failed(it)) if it.contains("911")), "{newer:?}");
        let cause = "status 700 (hipErrorIllegalAddress) when trying to copy";
        assert_eq!(check("copy", Status(700)), Err(DeviceError::Lost(cause.into())));
    }
}
