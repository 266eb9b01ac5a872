//! What went wrong in a run.

use std::fmt;

use laneway_core::{Invariant, Time};

/// One thing that went wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// What kind of thing it is.
    pub breach: Breach,
    /// When it happened.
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
    /// The guard had to step in, or the policy would have broken this.
    Guarded(Invariant),
    /// A rule deferred a request with no end in sight. The guard obeys deferrals, so under a load
    /// that never lets up the request would starve.
    Deferred,
    /// The policy was ejected for a panic or a malformed answer.
    Ejected,
    /// One of the policy's promises, or an invariant of your own, was broken.
    Promise(String),
    /// The engine asked the back end for something that it had not declared.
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

    /// Whether it is a policy's fault that the guard dealt with as it should: by correcting or
    /// ejecting the policy, or by obeying a deferral.
    pub fn is_guarded(&self) -> bool {
        matches!(self.breach, Breach::Guarded(_) | Breach::Deferred | Breach::Ejected)
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}: {}", self.name(), self.at, self.detail)
    }
}
