//! Pure plans that the simulated and the real back ends both carry out.

pub(crate) mod carries;
pub mod experts;
pub mod groups;
pub(crate) mod ledger;
pub mod lending;
pub(crate) mod pins;
pub(crate) mod prefix;
pub mod residency;
pub(crate) mod tiles;
pub mod uploads;
