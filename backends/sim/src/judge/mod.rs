//! Checks each step that reaches the device, and records the invariants that it breaks.
//!
//! No check asks the scheduler or the planner what is right. Each works that out independently,
//! from the invariant's definition.

mod claims;
mod contract;
mod loans;
mod slab;
mod states;
mod uploads;

pub(crate) use claims::Claims;
pub(crate) use contract::contract;
pub(crate) use loans::Loans;
pub(crate) use slab::Slab;
pub(crate) use states::Lineage;
pub use uploads::run_is_full;
pub(crate) use uploads::{Pinned, upload};
