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

/// A page boundary that a request's rows are about to pass, where they could leave a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Boundary {
    /// How many of the request's positions lie before the boundary.
    pub at: Tokens,
    /// Why a later request is likely to start here. A boundary is asked about once without a
    /// landmark and once for each that it has, and gets a snapshot if any of the answers is yes.
    pub landmark: Option<Landmark>,
}

/// A reason to expect that a later request will start at a [`Boundary`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Landmark {
    /// The prompt's last full page ends here, or would if the prompt were up to eight tokens
    /// shorter. A chat template may leave those tokens out of the next turn. For a request that
    /// scores part of its prompt, the last boundary before that part counts too.
    Prompt,
    /// The last full page of the answer so far ends here. Such a snapshot *rolls*: it replaces the
    /// same request's earlier one. It serves the next turn, or the request after a preemption.
    Answer,
    /// Another prompt parts from this one here. Either the prefix cache has pages up to here and no
    /// snapshot, or a request that has yet to be read shares the pages up to here.
    Branch,
}

impl Landmark {
    /// Every landmark.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;
}

/// What the recurrent states are used for. `free`, `held`, `snapshots` and `unfinished` add up to
/// the pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct States {
    /// States that hold nothing.
    pub free: u32,
    /// The states of requests: one for each that holds pages.
    pub held: u32,
    /// Snapshots in the prefix cache. They are evicted when a request needs a state.
    pub snapshots: u32,
    /// Snapshots that some layer has yet to write.
    pub unfinished: u32,
    /// How many of the cached snapshots an admitted request has yet to start from, in some layer.
    /// These are not evicted.
    pub in_use: u32,
    /// How many of the cached snapshots are retained for a next turn. These are evicted last.
    pub retained: u32,
    /// How many snapshots have ever entered the prefix cache.
    pub taken: u64,
    /// How many snapshots have ever left the prefix cache, by being evicted or replaced.
    pub dropped: u64,
    /// How many reads have ever started from a snapshot.
    pub hits: u64,
}
