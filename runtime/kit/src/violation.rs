//! Violations: the failures that a test run can find.

use laneway_core::{Invariant, Time};

/// One failure found in a run.
#[derive(Clone, Debug, derive_more::Display, PartialEq, Eq)]
#[display("{} at {at}: {detail}", self.name())]
#[non_exhaustive]
pub struct Violation {
    /// The kind of failure.
    pub breach: Breach,
    /// When the failure happened, in virtual time.
    pub at: Time,
    /// What happened, in a sentence.
    pub detail: String,
}

/// The kinds of [`Violation`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Breach {
    /// An invariant was broken, which no policy should be able to do.
    Broken(Invariant),
    /// The policy would have broken this invariant, but the guard corrected it.
    Guarded(Invariant),
    /// A rule kept deferring a request without naming an end. The guard obeys deferrals, so under
    /// constant load the request would starve.
    Deferred,
    /// The policy was ejected for a panic or a malformed answer.
    Ejected,
    /// One of the policy's promises, or an invariant of your own, was broken.
    Promise(String),
    /// The engine asked the back end for something beyond its declared capabilities.
    Contract,
    /// The engine or an observer panicked.
    Panic,
}

impl Violation {
    /// The name of what was broken, such as `upload_fits_ring`.
    pub fn name(&self) -> &str {
        match &self.breach {
            Breach::Broken(invariant) | Breach::Guarded(invariant) => invariant.name(),
            Breach::Deferred => Invariant::NoStarvation.name(),
            Breach::Ejected => "no_ejection",
            Breach::Promise(name) => name,
            Breach::Contract => "backend_contract",
            Breach::Panic => "no_panic",
        }
    }

    /// Whether this is a policy's fault that the guard handled as designed: by correcting or
    /// ejecting the policy, or by obeying its deferral.
    pub fn is_guarded(&self) -> bool {
        matches!(self.breach, Breach::Guarded(_) | Breach::Deferred | Breach::Ejected)
    }
}
