//! Size calculations that the scheduler, the simulator and the real back ends must agree on.

pub mod lending;
pub mod uploads;
