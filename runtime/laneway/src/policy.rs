//! Types for explaining, checking and observing a policy.
//!
//! The [`Policy`](crate::Policy) trait and the types in its questions are in the crate's root, and
//! the built-in rules are in [`policies`](crate::policies).

pub use laneway_core::{
    Advice, Awaited, Condition, Correction, Ejection, Ending, Invariant, Landmark, Memory,
    Observer, Offence, Opinion, Promise, States, Wait,
};
