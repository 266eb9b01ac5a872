//! Carrying the core's plans out, and judging them as a device would find them.
//!
//! No judge asks the planner what is right. Each works that out from the invariant's own words.

mod claims;
mod contract;
mod loans;
mod room;
mod uploads;
mod walk;

pub(crate) use claims::Claims;
pub(crate) use contract::contract;
pub(crate) use loans::Loans;
pub(crate) use room::Room;
pub use uploads::run_is_full;
pub(crate) use uploads::{Pinned, upload};
pub(crate) use walk::walk;
