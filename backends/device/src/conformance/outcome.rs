//! The result of a check on one model shape, and its outcome over all the shapes.

use std::fmt::Debug;
use std::panic::{self, AssertUnwindSafe};

use laneway_core::panic_message;

use crate::DeviceError;

/// One line of a [report](super::report).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    /// The operation or the property that was checked.
    pub name: &'static str,
    /// How the check went, over all the shapes.
    pub outcome: Outcome,
}

/// How a check went.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Outcome {
    /// The check ran on at least one shape, and failed on none.
    #[display("passed")]
    Passed,
    /// The check's first fault, and the shape that showed it.
    #[display("failed: {_0}")]
    Failed(String),
    /// Why the check ran on no shape. If the device refuses an operation, this names the operation.
    #[display("skipped: {_0}")]
    Skipped(String),
}

/// The result of a check on one model shape.
pub type Verdict<T = ()> = Result<T, Fault>;

/// Why a check stopped.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The device gave a wrong result.
    #[error("{0}")]
    Wrong(String),
    /// A call failed although its arguments were right.
    #[error(transparent)]
    Device(#[from] DeviceError),
    /// The check doesn't apply to this device or this shape.
    #[error("{0}")]
    Skipped(String),
}

impl Fault {
    /// Turns an `Unsupported` error into a skip, and any other error into a failure.
    pub fn skip_if_unsupported(error: DeviceError) -> Self {
        match error {
            DeviceError::Unsupported(cause) => Self::Skipped(cause),
            other => Self::Device(other),
        }
    }
}

/// Reports a wrong result unless `holds` is true. `fault` gives the message.
pub fn require(holds: bool, fault: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(Fault::Wrong(fault())) }
}

/// Runs `check`, and counts a panic as a fault.
pub fn contained(check: impl FnOnce() -> Verdict) -> Verdict {
    panic::catch_unwind(AssertUnwindSafe(check)).unwrap_or_else(|panic| {
        Err(Fault::Wrong(format!("it panicked: {}", panic_message(&*panic))))
    })
}

/// Merges a verdict on one shape into the outcome of the check called `name`. The first failure
/// outweighs a pass, and a pass outweighs a skip.
pub fn record(report: &mut [Check], name: &str, shape: Option<&dyn Debug>, verdict: Verdict) {
    let Some(check) = report.iter_mut().find(|check| check.name == name) else { return };
    check.outcome = match (&check.outcome, verdict, shape) {
        (Outcome::Failed(_), ..) | (Outcome::Passed, Err(Fault::Skipped(_)), _) => return,
        (_, Ok(()), _) => Outcome::Passed,
        (_, Err(Fault::Skipped(cause)), _) => Outcome::Skipped(cause),
        (_, Err(fault), Some(shape)) => Outcome::Failed(format!("{fault}, on {shape:?}")),
        (_, Err(fault), None) => Outcome::Failed(fault.to_string()),
    };
}
