//! Turns the runtime's answers into errors.

use hip_runtime_sys::hipError_t;
use laneway_device::{DeviceError, Result};

pub fn unavailable(cause: impl Into<String>) -> DeviceError {
    DeviceError::Unavailable { device: crate::card::INTERFACE, cause: cause.into() }
}

/// Turns the status of an attempt to do `what` into a result.
pub fn check(what: &str, status: hipError_t) -> Result<()> {
    use hipError_t::*;
    let cause = || format!("{status:?} when trying to {what}");
    match status {
        hipSuccess => Ok(()),
        // After one of these, nothing on the GPU can be trusted.
        hipErrorAssert
        | hipErrorContextIsDestroyed
        | hipErrorDeinitialized
        | hipErrorECCNotCorrectable
        | hipErrorIllegalAddress
        | hipErrorLaunchFailure
        | hipErrorLaunchTimeOut
        | hipErrorPriorLaunchFailure
        | hipErrorUnknown => Err(DeviceError::Lost(cause())),
        _ => Err(DeviceError::Failed(cause())),
    }
}
