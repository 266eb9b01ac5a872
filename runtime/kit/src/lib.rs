//! Test a Laneway policy with properties, fuzzing and replayed traffic.
//!
//! Everything here runs the real engine on a simulated back end, in virtual time.
//!
//! | To learn | Use |
//! |---|---|
//! | Whether a policy is safe | [`check()`], or [`Check`] with invariants of your own |
//! | Whether it is safe in every order of a few events | [`Check::explore`] |
//! | What a fuzzer can find | [`fuzz`] |
//! | What it does in one situation | [`Trial`], with a list of [`Call`]s |
//! | Whether it is better | [`trace`], [`figures`] and [`timeline`] |
//! | Why a request waited | [`requests`] |
//! | How much traffic it can serve within targets | [`capacity`] |
//!
//! [`conformance`] does the reverse: it uses the engine to test a back end of your own.

#![forbid(unsafe_code)]

mod call;
pub mod capacity;
mod case;
mod check;
mod choices;
mod clock;
pub mod conformance;
mod explore;
pub mod figures;
pub mod fuzz;
mod invariants;
pub mod requests;
mod run;
mod spelling;
mod targets;
pub mod timeline;
pub mod trace;
mod trial;
mod violation;
mod watchers;

pub use call::{Call, Consumer, Cue, Start, Text};
pub use case::{Case, Cases, Guesses, Shrinker, cases};
pub use check::{Check, CheckError, Counterexample, Summary, check};
pub use explore::ExploreError;
pub use invariants::Invariants;
#[doc(inline)]
pub use laneway_sim as sim;
pub use run::{Record, Run, StepRecord};
#[doc(hidden)]
pub use spelling::printable;
pub use trial::Trial;
pub use violation::{Breach, Violation};
