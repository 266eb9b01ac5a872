//! What a simulated device has seen.

use std::fmt;

use laneway_core::{Invariant, StepId, Time};

/// One broken invariant tends to bring many more, which say nothing new.
const KEPT: usize = 100;

/// Something that a device was asked to do, or did, and must not.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// What was broken. With none, it was the contract of [`Backend`](laneway_engine::Backend).
    pub invariant: Option<Invariant>,
    /// When.
    pub at: Time,
    /// The step that broke it, if one did.
    pub step: Option<StepId>,
    /// How.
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

/// How often things have happened, so that a test can show that it didn't pass for lack of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// Steps that were launched.
    pub steps: u64,
    /// Steps that began while the other lane had one in flight.
    pub overlaps: u64,
    /// Runs of pictures' rows that went up.
    pub picture_runs: u64,
    /// Loans from an expert cache.
    pub loans: u64,
    /// Experts that went up for a step.
    pub experts_streamed: u64,
    /// Layers whose absent experts went up for a read by layers.
    pub layers_staged: u64,
    /// Experts that a decode step found in the cache.
    pub expert_hits: u64,
    /// Experts that a decode step needed, and didn't find there.
    pub expert_misses: u64,
    /// Allocations of pinned memory.
    pub allocations: u64,
    /// Injected faults that struck.
    pub mishaps: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Findings {
    pub(crate) violations: Vec<Violation>,
    pub(crate) count: u64,
    pub(crate) tally: Tally,
    pub(crate) now: Time,
    /// The step at hand.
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
