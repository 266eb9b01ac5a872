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

use laneway_core::{Piece, Step};

use crate::setup::{Scrutiny, Setup};

pub(crate) use claims::Claims;
pub(crate) use contract::contract;
pub(crate) use loans::Loans;
pub(crate) use slab::Slab;
pub(crate) use states::Lineage;
pub use uploads::run_is_full;
pub(crate) use uploads::{Pinned, upload};

/// The pieces of `step` that are checked: all of them, or none.
fn checked_pieces<'a>(setup: &Setup, step: &'a Step) -> &'a [Piece] {
    if setup.scrutiny == Scrutiny::Unchecked { &[] } else { &step.pieces }
}
