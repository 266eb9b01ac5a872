//! The recurrent states that each admitted request holds, and which of them its steps use.
//!
//! Each layer has its own part of every state, and goes through a request's rows once, in order. So
//! what a piece reads and writes follows from its positions alone, however its chunk is sliced. The
//! piece that begins where the read began starts from the snapshot there, and any later piece from
//! the request's own state.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::prefix::Key;
use super::state_pool::{StatePool, Worth};
use crate::{Boundary, Landmark, RequestId, Snapshot, StateAccess, StateId, Tokens};

/// A read may take one state in this many for snapshots that lie at no landmark, so that one long
/// prompt can't flush the cache.
const SHARE_OFF_LANDMARKS: u32 = 4;

#[derive(Debug, Default)]
pub(super) struct Holdings {
    requests: FxHashMap<RequestId, Holding>,
    /// How many unfinished snapshots steps in flight are writing.
    being_written: u32,
    /// How many reads have started from a snapshot.
    hits: u64,
}

#[derive(Debug)]
struct Holding {
    own: StateId,
    /// The snapshot that the read starts from, until the last layer has read it.
    start: Option<Snapshot>,
    /// How far the request's pieces have reached, or 0 before the first. No snapshot can be added
    /// up to here.
    planned: Tokens,
    /// The snapshots that some layer has yet to write, the most useful first.
    unfinished: Vec<Unfinished>,
    /// The stream's latest rolling snapshot. Like those in `kept`, it may have been evicted since.
    rolling: Option<StateId>,
    kept: Vec<StateId>,
    off_landmarks: u32,
}

#[derive(Debug)]
struct Unfinished {
    snapshot: Snapshot,
    rolls: bool,
    in_flight: bool,
}

/// The methods that allocate and free, in the order that a request meets them.
impl Holdings {
    /// Gives a request its own state. It must already be a reader of `start`, the snapshot that it
    /// starts from, if there is one. Returns false if every state is held, in use or pinned.
    ///
    /// If no other state is left, the request takes over `start` itself. Failing that, another read
    /// takes over its own start, or an unfinished snapshot that no step is writing is given up.
    pub(super) fn open(
        &mut self,
        pool: &mut StatePool,
        id: RequestId,
        mut start: Option<Snapshot>,
    ) -> bool {
        let own = (pool.take(Worth::Kept))
            .or_else(|| Some(start.take_if(|it| pool.take_over(it.state))?.state))
            .or_else(|| self.shed_state(pool))
            .or_else(|| self.abandon_snapshot());
        let Some(own) = own else { return false };
        let rolling = start.map(|it| it.state).filter(|&state| pool.rolls_with(state, id));
        let (planned, unfinished, kept, off_landmarks) = Default::default();
        let holding = Holding { own, start, planned, unfinished, rolling, kept, off_landmarks };
        self.requests.insert(id, holding);
        true
    }

    /// Has a read that has not begun take over the snapshot that it starts from, and returns the
    /// state that the read then no longer needs.
    fn shed_state(&mut self, pool: &mut StatePool) -> Option<StateId> {
        let (id, start) = self.could_shed(pool).max()?;
        pool.take_over(start);
        let holding = self.of(id);
        holding.start = None;
        Some(std::mem::replace(&mut holding.own, start))
    }

    /// Takes the state of the latest request's least useful unfinished snapshot.
    fn abandon_snapshot(&mut self) -> Option<StateId> {
        let resting = self.requests.iter_mut().filter_map(|(&id, holding)| {
            let at = holding.unfinished.iter().rposition(|it| !it.in_flight)?;
            Some((id, holding, at))
        });
        let (_, holding, at) = resting.max_by_key(|&(id, ..)| id)?;
        Some(holding.unfinished.remove(at).snapshot.state)
    }

    /// Has a read that has not begun start from `start`, in place of any earlier snapshot.
    pub(super) fn restart(&mut self, pool: &mut StatePool, id: RequestId, start: Snapshot) {
        pool.start_reading(start.state, id);
        if let Some(earlier) = self.of(id).start.replace(start) {
            pool.stop_reading(earlier.state);
        }
    }

    /// Has the snapshots at the end of a request's prompt, given in order of position, outlast the
    /// ordinary ones for as long as the request holds its state. So does that of the `question`
    /// which began its tool loop.
    pub(super) fn keep(
        &mut self,
        pool: &mut StatePool,
        id: RequestId,
        mut snapshots: Vec<StateId>,
        question: Option<StateId>,
    ) {
        for (index, &state) in snapshots.iter().enumerate() {
            pool.keep(state, id, if index == 0 { Worth::Kept } else { Worth::Extra });
        }
        snapshots.extend(question.inspect(|&state| pool.keep(state, id, Worth::Extra)));
        self.of(id).kept = snapshots;
    }

    /// Sets a state aside for a snapshot at `boundary`, if there is one to spare.
    pub(super) fn reserve(&mut self, pool: &mut StatePool, id: RequestId, boundary: Boundary) {
        let (holding, Boundary { at, landmark }) = (self.of(id), boundary);
        let budget = pool.size().div_ceil(SHARE_OFF_LANDMARKS);
        if holding.unfinished.iter().any(|it| it.snapshot.at == at)
            || landmark.is_none() && holding.off_landmarks >= budget
        {
            return;
        }
        // A rolling snapshot overwrites the stream's earlier one sooner than it evicts another.
        let rolls = landmark == Some(Landmark::Answer);
        let earlier = holding.rolling.filter(|_| rolls && pool.free() == 0);
        let state = earlier.and_then(|state| pool.take_rolling(state, id));
        if let Some(state) = state.or_else(|| pool.take(may_evict(landmark))) {
            let snapshot = Snapshot { at, state };
            holding.unfinished.push(Unfinished { snapshot, rolls, in_flight: false });
            holding.off_landmarks += u32::from(landmark.is_none());
        }
    }

    /// The states that a request's rows at `positions` use, in a step that is being launched.
    pub(super) fn launch(&mut self, id: RequestId, positions: &Range<Tokens>) -> StateAccess {
        let holding = self.of(id);
        let is_hit = holding.planned == Tokens::ZERO && positions.start > Tokens::ZERO;
        holding.planned = holding.planned.max(positions.end);
        let from = match holding.start {
            Some(start) if start.at == positions.start => Some(start.state),
            _ => (positions.start > Tokens::ZERO).then_some(holding.own),
        };
        let mut snapshots = Vec::new();
        for it in &mut holding.unfinished {
            it.in_flight = positions.start < it.snapshot.at && it.snapshot.at <= positions.end;
            snapshots.extend(it.in_flight.then_some(it.snapshot));
        }
        snapshots.sort_unstable_by_key(|snapshot| snapshot.at);
        let to = holding.own;
        self.being_written += snapshots.len() as u32;
        self.hits += u64::from(is_hit);
        StateAccess { from, to, snapshots }
    }

    /// Records the fence of a request's step, after which its positions up to `written` have been
    /// through every layer. Publishes the snapshots among them, each under the key that `key_at`
    /// gives its position, and returns those that the cache didn't already have.
    pub(super) fn land(
        &mut self,
        pool: &mut StatePool,
        id: RequestId,
        written: Tokens,
        key_at: impl Fn(Tokens) -> Key,
    ) -> Vec<Snapshot> {
        let holding = self.requests.get_mut(&id).expect(HOLDS);
        for it in &mut holding.unfinished {
            self.being_written -= u32::from(std::mem::take(&mut it.in_flight));
        }
        if let Some(start) = holding.start.take_if(|start| start.at < written) {
            pool.stop_reading(start.state);
        }
        let mut published = Vec::new();
        for it in holding.unfinished.extract_if(.., |it| it.snapshot.at <= written) {
            let Snapshot { at, state } = it.snapshot;
            if it.rolls {
                let earlier = holding.rolling.replace(state);
                if let Some(earlier) = earlier.and_then(|state| pool.take_rolling(state, id)) {
                    pool.put(earlier);
                }
            }
            if pool.publish(state, key_at(at), it.rolls.then_some(id)) {
                published.push(it.snapshot);
            }
        }
        published
    }

    /// Frees a request's own state and its unfinished snapshots, if it has any.
    pub(super) fn close(&mut self, pool: &mut StatePool, id: RequestId) {
        let Some(holding) = self.requests.remove(&id) else { return };
        pool.put(holding.own);
        for it in holding.unfinished {
            self.being_written -= u32::from(it.in_flight);
            pool.put(it.snapshot.state);
        }
        if let Some(start) = holding.start {
            pool.stop_reading(start.state);
        }
        // As with pages, the end of the sequence is evicted before its start.
        for state in holding.rolling.into_iter().chain(holding.kept.into_iter().rev()) {
            pool.let_go(state, id);
        }
    }

    fn of(&mut self, id: RequestId) -> &mut Holding {
        self.requests.get_mut(&id).expect(HOLDS)
    }
}

const HOLDS: &str = "a request has a state for as long as it has pages";

/// The read-only queries.
impl Holdings {
    /// How many requests have a state.
    pub(super) fn held(&self) -> u32 {
        self.requests.len() as u32
    }

    pub(super) fn being_written(&self) -> u32 {
        self.being_written
    }

    pub(super) fn hits(&self) -> u64 {
        self.hits
    }

    /// The reads that could make do with one state, by taking over the snapshot that they have yet
    /// to start from. Each comes with that snapshot's state.
    pub(super) fn could_shed(
        &self,
        pool: &StatePool,
    ) -> impl Iterator<Item = (RequestId, StateId)> {
        let unbegun = self.requests.iter().filter(|(_, holding)| holding.planned == Tokens::ZERO);
        let starts = unbegun.filter_map(|(&id, holding)| Some((id, holding.start?.state)));
        starts.filter(|&(_, start)| pool.can_take_over(start))
    }

    pub(super) fn own(&self, id: RequestId) -> Option<StateId> {
        Some(self.requests.get(&id)?.own)
    }

    /// Whether a request has yet to start from a snapshot, in some layer.
    pub(super) fn reads_snapshot(&self, id: RequestId) -> bool {
        self.requests.get(&id).is_some_and(|holding| holding.start.is_some())
    }

    /// Whether a request's first layer has yet to reach position `at`.
    pub(super) fn is_before(&self, id: RequestId, at: Tokens) -> bool {
        self.requests.get(&id).is_some_and(|holding| holding.planned < at)
    }

    /// The positions of a request's unfinished snapshots.
    pub(super) fn unfinished(&self, id: RequestId) -> impl Iterator<Item = Tokens> {
        let holding = self.requests.get(&id).into_iter();
        holding.flat_map(|holding| &holding.unfinished).map(|it| it.snapshot.at)
    }
}

/// The most that a snapshot may be worth to be evicted for a new one at `landmark`. Only a branch
/// is known to save a read, so only it may leave a running request's prompt without a snapshot.
pub(super) fn may_evict(landmark: Option<Landmark>) -> Worth {
    match landmark {
        Some(Landmark::Branch) => Worth::Kept,
        Some(Landmark::Prompt) => Worth::Extra,
        Some(Landmark::Answer) | None => Worth::Cached,
    }
}
