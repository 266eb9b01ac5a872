//! The operations, cut into tasks for the pool. The queue has checked their arguments.

mod attention;
mod experts;
mod linear;
mod norm;
mod rope;

use std::ops::Range;

pub use self::attention::Attending;
pub use self::experts::Routes;
use crate::kernels::Kernels;
use crate::pool::Pool;

/// The kernels and the threads that run them, which a device shares with its queues.
pub struct Machine {
    pub kernels: Kernels,
    pub pool: Pool,
}

impl Machine {
    /// Calls `job(rows, thread)` on runs of rows, for work so light that a few aren't worth sharing.
    fn by_rows(&self, rows: usize, job: impl Fn(Range<usize>, usize) + Sync) {
        const RUN: usize = 16;
        let run = |task, thread| job(task * RUN..rows.min((task + 1) * RUN), thread);
        self.pool.run(rows.div_ceil(RUN), run);
    }
}
