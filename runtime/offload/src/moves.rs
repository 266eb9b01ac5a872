//! The orders that the planner gives to a device.

use std::ops::Range;

use laneway_core::Rows;

/// An expert, and the expert slot that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placed {
    /// The expert's id in its layer.
    pub expert: u32,
    /// The slot's index in the slab.
    pub slot: u32,
}

/// One order to a lane's queue.
///
/// Uploads may run beside computing, as long as the moves that touch one expert slot keep their
/// order. A move then waits only for moves before it, so the two cannot deadlock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Move {
    /// Start to copy an expert from host memory into an expert slot.
    Upload {
        /// The expert's layer, which may be ahead of the layer that is running.
        layer: u32,
        /// The expert, and the slot that it overwrites.
        placed: Placed,
    },
    /// Copy an often-used expert out of a slot that is being lent, over a rarely used expert.
    Relocate {
        /// The slot that is being lent.
        from: u32,
        /// The slot that is overwritten.
        to: u32,
    },
    /// Wait until [the loan is clear](crate::CacheState::is_loan_clear), and then lay the read's
    /// row buffers over some of the lent slots.
    Borrow {
        /// The slots for the buffers.
        slots: Range<u32>,
        /// The height of the buffers.
        rows: Rows,
    },
    /// Multiply the rows by a window of experts.
    Run {
        /// The experts' layer.
        layer: u32,
        /// At least one expert. Some may have no rows, if the plan was made before the routing.
        window: Vec<Placed>,
    },
    /// Multiply the rows by some absent experts on the host's cores, and then tell the planner
    /// [how long the cores and the link took](crate::Planner::learn_speeds).
    RunOnHost {
        /// The experts' layer.
        layer: u32,
        /// The experts' ids. There are none if the link takes all of the layer's absent experts.
        experts: Vec<u32>,
        /// How many of the layer's experts are being uploaded meanwhile.
        uploads: usize,
    },
}
