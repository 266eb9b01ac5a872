//! Pure plans that the simulated and the real back ends both carry out.

pub mod lending;
pub mod uploads;
