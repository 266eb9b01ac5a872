//! The order in which one layer's absent experts pass through a ring of slots on the device.
//!
//! A walk is a list of moves for two queues: the link takes the uploads and the processors take the
//! runs. A run waits for its uploads, and an upload for the run that last used its slot. Each waits
//! only for moves before it in the list, so the two queues can't deadlock.

use std::cmp::Reverse;
use std::num::NonZeroU32;

use laneway_core::{Capabilities, Rows};

/// Which of a layer's absent experts go up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Walk {
    /// Those that rows are routed to, the busiest first.
    Routed,
    /// All, in order of id. That needs no routing, so they can go up while attention runs.
    StreamAll,
}

/// How one expert stands when its layer begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Demand {
    /// The rows that are routed to it.
    pub rows: Rows,
    /// Whether the expert cache holds it.
    pub resident: bool,
}

/// One order to the link or to the processors.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Move {
    /// Copy an expert into the ring.
    Upload {
        /// Its id in the layer.
        expert: u32,
        /// The slot that it overwrites.
        slot: u32,
    },
    /// Run a window of experts, the busiest first. Their slots are free at its fence.
    Run(Vec<Turn>),
}

/// One expert's place in a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    /// Its id in the layer.
    pub expert: u32,
    /// The rows that are routed to it. With none, it only gives its slot back.
    pub rows: Rows,
    /// Its slot in the ring, unless it is resident.
    pub slot: Option<u32>,
}

impl Walk {
    /// The walk for a step of `rows` rows.
    pub fn of(rows: Rows, capabilities: &Capabilities) -> Self {
        if rows >= capabilities.stream_all_from { Self::StreamAll } else { Self::Routed }
    }

    /// The moves for a layer whose experts, by id, stand as `demands` say, on a ring of `ring`
    /// free slots. A window takes at most half of the ring, so the link fills the other half.
    pub fn moves(self, demands: &[Demand], ring: NonZeroU32) -> Vec<Move> {
        let turns = self.turns(demands, ring);
        let mut uploads = turns
            .iter()
            .filter_map(|turn| Some(Move::Upload { expert: turn.expert, slot: turn.slot? }));
        let mut moves: Vec<_> = uploads.by_ref().take(ring.get() as usize).collect();

        let widest = (ring.get() as usize / 2).max(1);
        let mut rest = &turns[..];
        while !rest.is_empty() {
            let mut absent = rest.iter().enumerate().filter(|(_, turn)| turn.slot.is_some());
            let end = absent.nth(widest).map_or(rest.len(), |(at, _)| at);
            let mut window = rest[..end].to_vec();
            window.sort_by_key(|turn| Reverse(turn.rows));
            moves.push(Move::Run(window));
            moves.extend(uploads.by_ref().take(widest));
            rest = &rest[end..];
        }
        moves
    }

    /// The experts that take part, in the order that the absent ones take the ring's slots.
    fn turns(self, demands: &[Demand], ring: NonZeroU32) -> Vec<Turn> {
        let takes_part = |demand: &Demand| {
            demand.rows > Rows::ZERO || (self == Self::StreamAll && !demand.resident)
        };
        let mut order: Vec<_> = (0..).zip(demands).filter(|(_, it)| takes_part(it)).collect();
        if self == Self::Routed {
            order.sort_by_key(|(_, demand)| Reverse(demand.rows));
        }
        let mut slots = (0..ring.get()).cycle();
        let turn = |(expert, &Demand { rows, resident })| Turn {
            expert,
            rows,
            slot: if resident { None } else { slots.next() },
        };
        order.into_iter().map(turn).collect()
    }
}
