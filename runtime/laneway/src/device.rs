//! Types for tuning and inspecting the device that a model runs on.
//!
//! [`DeviceChoice`](crate::DeviceChoice) picks a device, and [`devices`](crate::devices) lists them.

pub use laneway_device::Counts as MatmulCounts;
#[cfg(feature = "conformance")]
pub use laneway_device::conformance::{Check as DeviceCheck, Outcome as CheckOutcome};
pub use laneway_device::groups::{ExpertMatmul, Slack};
pub use laneway_models::{DataSheet, Estimate, ExpertMeter, StageCounts, StageMemory};

pub use crate::hardware::DeviceKind;
