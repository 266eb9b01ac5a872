//! The operations, each cut into tasks for the thread pool. Their arguments have already been
//! checked.

mod attention;
mod experts;
mod linear;
mod norm;
mod rope;
mod routes;
mod rows;

pub use self::attention::Attending;
pub use self::experts::ROUND;
pub use self::routes::Routes;
use crate::kernels::Kernels;
use crate::pool::Pool;

/// The kernels and the threads that run them, which a device shares with its queues.
pub struct Machine {
    pub kernels: Kernels,
    pub pool: Pool,
}
