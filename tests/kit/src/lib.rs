//! Prove a Laneway policy with properties, fuzzing and replayed traffic.

#![forbid(unsafe_code)]

mod call;
mod case;
mod check;
mod dice;
mod explore;
pub mod fuzz;
mod invariants;
mod run;
mod trial;
mod violation;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use call::{Call, Consumer, Cue, Start, Text};
pub use case::{Case, Cases, Shrinker, cases};
pub use check::{Check, CheckError, Counterexample, Summary, check};
pub use explore::ExploreError;
pub use invariants::Invariants;
pub use run::{Record, Run, StepRecord};
pub use trial::Trial;
pub use violation::{Breach, Violation};

/// A panic is one of the things that a run reports, and the books must be read after it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
