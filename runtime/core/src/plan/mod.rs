//! Pure plans that the simulated and the real back ends both carry out.

pub(crate) mod carries;
pub(crate) mod ledger;
pub mod lending;
pub(crate) mod pins;
pub(crate) mod prefix;
pub(crate) mod tiles;
pub mod uploads;
