//! Faults of real devices that a test can inject into a simulated one.

use std::time::Duration;

use laneway_core::StepId;

/// A fault to inject. An engine numbers its steps from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mishap {
    /// This call of [`reserve`](laneway_engine::Backend::reserve), counted from 0, fails for lack
    /// of pinned memory.
    FailedAllocation(u64),
    /// The step with this id fails at its fence. It leaves its KV pages unchanged, and garbage in
    /// the recurrent states that it was writing.
    FailedStep(StepId),
    /// The device is lost at this step's fence. Every call fails from then on.
    LostDevice(StepId),
    /// This step's fence is delayed by this long after its work is done, so a later step may finish
    /// first.
    LateFence(StepId, Duration),
}
