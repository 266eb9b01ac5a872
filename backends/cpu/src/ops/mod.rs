//! The operations, each cut into tasks for the thread pool. Their arguments have already been
//! checked.

mod attention;
mod experts;
mod linear;
mod norm;
mod recurrent;
mod rope;
mod routes;
mod rows;
mod sparse;
mod streams;

pub use self::attention::{Attending, Reach};
pub use self::experts::ROUND;
pub use self::recurrent::{DeltaNet, States};
pub use self::rope::Rope;
pub use self::routes::Routes;
pub use self::sparse::Choosing;
use crate::kernels::Kernels;
use crate::pool::Pool;

/// The kernels and the threads that run them, which a device shares with its queues.
pub struct Machine {
    pub kernels: Kernels,
    pub pool: Pool,
}
