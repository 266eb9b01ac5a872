//! The orders that the planner gives to a device.

use std::ops::Range;

use laneway_core::Rows;

/// An expert, and the expert slot that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placed {
    /// The expert's id in its layer.
    pub expert: u32,
    /// The expert slot's index among all of the stage's expert slots.
    pub slot: u32,
}

/// One order to a lane's queue.
///
/// Uploads may run beside computing, as long as the moves that touch one expert slot keep their
/// order. A move then waits only for earlier moves, so uploads and computing cannot deadlock.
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
    /// Wait until [the loan is clear](crate::CacheState::is_loan_clear), and then use the memory of
    /// some of the lent slots as the read's temporary buffers.
    Borrow {
        /// The lent expert slots that hold the read's buffers.
        slots: Range<u32>,
        /// How many rows the read's temporary buffers hold.
        rows: Rows,
    },
    /// Run the step's rows through a window: a group of one layer's experts that are all on the
    /// device at once.
    Run {
        /// The experts' layer.
        layer: u32,
        /// The experts and their slots. The list is never empty. Some experts may have no rows, if
        /// the plan was made before the routing.
        window: Vec<Placed>,
    },
    /// Run the step's rows through some absent experts on the host's cores, and then tell the
    /// planner [how long the cores and the link took](crate::Planner::learn_speeds).
    RunOnHost {
        /// The experts' layer.
        layer: u32,
        /// The experts' ids. The list is empty if all of the layer's absent experts are uploaded
        /// instead.
        experts: Vec<u32>,
        /// How many of the layer's experts are being uploaded meanwhile.
        uploads: usize,
    },
}
