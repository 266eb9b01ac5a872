//! Pure plans that the simulated and the real back ends both carry out.

pub(crate) mod ledger;
pub mod lending;
pub(crate) mod pins;
pub(crate) mod prefix;
pub mod uploads;
