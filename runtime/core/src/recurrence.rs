//! Recurrent state: what a layer such as a delta net remembers of a sequence, in place of pages.
//!
//! A state has a fixed size, and sums up every position before one point. Unlike pages, it can't be
//! cut back to an earlier point, and running a row through it twice corrupts it.

use crate::{Bytes, StateId, Tokens};

/// What a back end declares about its model's recurrent state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recurrence {
    /// How many states the back end has memory for. Requests and snapshots share them.
    pub states: u32,
    /// The size of one state, over all layers.
    pub size: Bytes,
}

impl Recurrence {
    /// A pool of `states` states of `size` each.
    pub fn new(states: u32, size: Bytes) -> Self {
        Self { states, size }
    }
}

/// Which states one [`Piece`](crate::Piece) reads and writes, in each of its step's layers.
///
/// No two pieces in flight write the same layer of a state, and none writes what another reads.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StateAccess {
    /// The state just before the piece's first row. It is `None` at position 0, where the state is
    /// all zeros. It may be `to`.
    pub from: Option<StateId>,
    /// Where the state after the piece's last row goes. It may hold anything beforehand.
    pub to: StateId,
    /// Copies to keep along the way, in order of position. None of them is `from` or `to`.
    pub snapshots: Vec<Snapshot>,
}

impl StateAccess {
    /// An access that takes `snapshots` between reading `from` and writing `to`.
    pub fn new(from: Option<StateId>, to: StateId, snapshots: Vec<Snapshot>) -> Self {
        Self { from, to, snapshots }
    }
}

/// A copy of a request's state, from which a later request with the same prefix can start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// How many positions the copy sums up. It lies after the piece's start, and no later than the
    /// piece's end.
    pub at: Tokens,
    /// Where the copy goes.
    pub state: StateId,
}
