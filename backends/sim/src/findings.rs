//! The violations that a simulated device has found, and its counts of what has happened.

use std::fmt;

use laneway_core::{Invariant, StepId, Time};

/// How many violations are kept. One fault tends to cause many more, which say nothing new.
const KEPT: usize = 100;

/// Something forbidden that a device did, or was asked to do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// The invariant that was broken, or `None` if the breach was of the contract of
    /// [`Backend`](laneway_engine::Backend).
    pub invariant: Option<Invariant>,
    /// The virtual time of the violation.
    pub at: Time,
    /// The step that caused the violation, if one did.
    pub step: Option<StepId>,
    /// What went wrong, in words.
    pub detail: String,
}

impl Violation {
    /// The invariant's name, or `backend_contract`.
    pub fn name(&self) -> &'static str {
        self.invariant.map_or("backend_contract", Invariant::name)
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} broke at {}", self.name(), self.at)?;
        if let Some(StepId(step)) = self.step {
            write!(f, ", in step {step}")?;
        }
        write!(f, ": {}", self.detail)
    }
}

/// How often each kind of event has happened, so that a test can show that it exercised them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// Steps that were launched.
    pub steps: u64,
    /// Steps that began while the other lane had one in flight.
    pub overlaps: u64,
    /// Uploads of a picture's rows.
    pub picture_runs: u64,
    /// Uploads of the rows of a table that stays on the host.
    pub lookup_runs: u64,
    /// Snapshots of recurrent state that were taken.
    pub snapshots: u64,
    /// Pieces that started from a snapshot, or from any state other than the one that they wrote.
    pub restores: u64,
    /// Times that a read borrowed slots of an expert cache.
    pub loans: u64,
    /// Experts that were uploaded for a step.
    pub experts_streamed: u64,
    /// Layers whose uncached experts were uploaded for a read by layers.
    pub layers_staged: u64,
    /// Experts that a decode step found in the cache.
    pub expert_hits: u64,
    /// Experts that a decode step needed, and didn't find in the expert cache.
    pub expert_misses: u64,
    /// Allocations of pinned memory.
    pub allocations: u64,
    /// [`Mishap`](crate::Mishap)s that took effect.
    pub mishaps: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Findings {
    pub(crate) violations: Vec<Violation>,
    pub(crate) count: u64,
    pub(crate) tally: Tally,
    pub(crate) now: Time,
    /// The step that is starting or reaching its fence. New violations are blamed on it.
    pub(crate) step: Option<StepId>,
}

impl Findings {
    pub(crate) fn broke(&mut self, invariant: impl Into<Option<Invariant>>, detail: String) {
        self.count += 1;
        if self.violations.len() < KEPT {
            let (invariant, at, step) = (invariant.into(), self.now, self.step);
            self.violations.push(Violation { invariant, at, step, detail });
        }
    }
}
