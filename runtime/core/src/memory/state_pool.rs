//! Which recurrent states are free, and which hold the snapshots that the prefix cache keeps.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::prefix::Key;
use crate::free_list::FreeList;
use crate::{RequestId, StateId, Tokens};

/// How much a snapshot that nobody reads or pins is worth. The lower are evicted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Worth {
    /// The snapshot is of a round of a tool loop that has since gone on to a later one.
    Passed,
    /// Only the prefix cache keeps the snapshot.
    Cached,
    /// The snapshot follows a `Kept` one of the same prompt, so it saves only a few more rows. Or
    /// it is that of the question which began a running request's tool loop.
    Extra,
    /// The snapshot is the first at the end of the prompt of a request that still holds its pages.
    /// However long the answer takes, the next turn will want it.
    Kept,
}

/// The free states and the finished snapshots. A state that is neither belongs to a request.
///
/// A snapshot has the key of the page that it ends. It is *idle* while no request has yet to start
/// from it and no pin names it, and only an idle snapshot is ever removed.
#[derive(Debug)]
pub(super) struct StatePool {
    size: u32,
    free: FreeList,
    snapshots: FxHashMap<StateId, Entry>,
    published: FxHashMap<Key, StateId>,
    /// The idle snapshots, in the order that they are evicted.
    idle: BTreeSet<(Worth, u64, StateId)>,
    uses: u64,
    in_use: u32,
    pinned: u32,
    taken: u64,
}

#[derive(Debug)]
struct Entry {
    key: Key,
    readers: u32,
    pins: u32,
    worth: Worth,
    /// The request that makes the snapshot worth more than [`Worth::Cached`].
    keeper: Option<RequestId>,
    /// The stream whose next rolling snapshot replaces this one.
    rolls_with: Option<RequestId>,
    /// If the snapshot's request went on to call a tool, the position of the snapshot at the
    /// question that began its tool loop.
    question: Option<Tokens>,
    /// The value of `StatePool::uses` when the entry last changed.
    used: u64,
}

impl Entry {
    fn is_idle(&self) -> bool {
        self.readers == 0 && self.pins == 0
    }

    fn place(&self, state: StateId) -> (Worth, u64, StateId) {
        (self.worth, self.used, state)
    }
}

/// The methods that change the pool.
impl StatePool {
    pub(super) fn new(size: u32) -> Self {
        let (snapshots, published, idle, uses, in_use, pinned, taken) = Default::default();
        let free = FreeList::below(size);
        Self { size, free, snapshots, published, idle, uses, in_use, pinned, taken }
    }

    /// Allocates a state to write: a free one, or else that of the idle snapshot which has gone
    /// unused the longest, among those that are worth the least and no more than `worth`.
    pub(super) fn take(&mut self, worth: Worth) -> Option<StateId> {
        self.free.take().map(StateId).or_else(|| self.remove(self.first_to_evict(worth)?))
    }

    pub(super) fn put(&mut self, state: StateId) {
        self.free.put(state.0);
    }

    /// Makes a state that every layer has written findable by `key`. Returns false, and frees the
    /// state, if another snapshot already has that key.
    pub(super) fn publish(
        &mut self,
        state: StateId,
        key: Key,
        rolls_with: Option<RequestId>,
    ) -> bool {
        if *self.published.entry(key).or_insert(state) != state {
            self.put(state);
            return false;
        }
        self.taken += 1;
        let (worth, keeper, question) = (Worth::Cached, None, None);
        let entry =
            Entry { key, readers: 0, pins: 0, worth, keeper, rolls_with, question, used: 0 };
        self.enter(state, entry);
        true
    }

    /// Frees the snapshot that ends the page with `key`, because that page has been evicted.
    pub(super) fn forget(&mut self, key: &Key) {
        if let Some(state) = self.find(key).and_then(|state| self.remove(state)) {
            self.put(state);
        }
    }

    /// Takes the rolling snapshot of stream `id` out of the cache and returns its state, unless the
    /// snapshot has been evicted or someone else has found a use for it.
    pub(super) fn take_rolling(&mut self, state: StateId, id: RequestId) -> Option<StateId> {
        self.rolls_with(state, id).then(|| self.remove(state))?
    }

    /// Takes a snapshot out of the cache for its only reader, unless it is pinned. Returns whether
    /// it did.
    pub(super) fn take_over(&mut self, state: StateId) -> bool {
        let may = self.can_take_over(state);
        if may {
            self.stop_reading(state);
            self.remove(state);
        }
        may
    }

    /// Protects a snapshot that request `id` will start from.
    pub(super) fn start_reading(&mut self, state: StateId, id: RequestId) {
        self.update(state, |entry| {
            entry.readers += 1;
            entry.worth = entry.worth.max(Worth::Cached);
            entry.rolls_with.take_if(|stream| *stream != id);
        });
    }

    pub(super) fn stop_reading(&mut self, state: StateId) {
        self.update(state, |entry| entry.readers -= 1);
    }

    pub(super) fn pin(&mut self, state: StateId) {
        self.update(state, |entry| entry.pins += 1);
    }

    pub(super) fn unpin(&mut self, state: StateId) {
        self.update(state, |entry| entry.pins -= 1);
    }

    /// Raises a snapshot to `worth`, until the last request to keep it lets go of it.
    pub(super) fn keep(&mut self, state: StateId, id: RequestId, worth: Worth) {
        self.update(state, |entry| {
            (entry.worth, entry.keeper, entry.rolls_with) =
                (entry.worth.max(worth), Some(id), None);
        });
    }

    /// Records that request `id` has lost its pages. If `state` still holds a snapshot that the
    /// request keeps or rolls, that becomes the cache's most recently used, as the pages do.
    pub(super) fn let_go(&mut self, state: StateId, id: RequestId) {
        let is_its = |it: &Entry| it.keeper == Some(id) || it.rolls_with == Some(id);
        if self.snapshots.get(&state).is_some_and(is_its) {
            self.update(state, |entry| (entry.worth, entry.keeper) = (Worth::Cached, None));
        }
    }

    /// Records which tool loop a request that starts from this snapshot continues, if any.
    pub(super) fn set_question(&mut self, state: StateId, question: Option<Tokens>) {
        self.snapshots.entry(state).and_modify(|entry| entry.question = question);
    }

    /// Has a snapshot evicted before all others, if it is a round of a tool loop that nobody keeps.
    pub(super) fn pass(&mut self, state: StateId) {
        if let Entry { worth: Worth::Cached, question: Some(_), .. } = self.snapshots[&state] {
            self.update(state, |entry| entry.worth = Worth::Passed);
        }
    }

    /// Changes a snapshot's entry, which also counts as a use of it.
    fn update(&mut self, state: StateId, change: impl FnOnce(&mut Entry)) {
        let mut entry = self.leave(state);
        change(&mut entry);
        self.enter(state, entry);
    }

    /// Takes a snapshot out of the cache if it is idle, and returns its state.
    fn remove(&mut self, state: StateId) -> Option<StateId> {
        self.snapshots[&state].is_idle().then(|| {
            let key = self.leave(state).key;
            self.published.remove(&key);
            state
        })
    }

    fn enter(&mut self, state: StateId, mut entry: Entry) {
        self.uses += 1;
        entry.used = self.uses;
        self.idle.extend(entry.is_idle().then(|| entry.place(state)));
        self.in_use += u32::from(entry.readers > 0);
        self.pinned += u32::from(entry.pins > 0);
        self.snapshots.insert(state, entry);
    }

    fn leave(&mut self, state: StateId) -> Entry {
        let entry = self.snapshots.remove(&state).expect("the state holds a snapshot");
        self.idle.remove(&entry.place(state));
        self.in_use -= u32::from(entry.readers > 0);
        self.pinned -= u32::from(entry.pins > 0);
        entry
    }
}

/// The read-only queries.
impl StatePool {
    /// How many states the back end has. It is 0 for a model without recurrent state.
    pub(super) fn size(&self) -> u32 {
        self.size
    }

    pub(super) fn free(&self) -> u32 {
        self.free.left()
    }

    /// How many snapshots some request has yet to start from.
    pub(super) fn in_use(&self) -> u32 {
        self.in_use
    }

    /// How many snapshots have at least one pin.
    pub(super) fn pinned(&self) -> u32 {
        self.pinned
    }

    /// The most snapshots that may be pinned.
    pub(super) fn pin_budget(&self) -> u32 {
        self.size / 2
    }

    /// How many snapshots have ever been published.
    pub(super) fn taken(&self) -> u64 {
        self.taken
    }

    pub(super) fn snapshots(&self) -> impl ExactSizeIterator<Item = StateId> {
        self.snapshots.keys().copied()
    }

    pub(super) fn find(&self, key: &Key) -> Option<StateId> {
        self.published.get(key).copied()
    }

    /// What [`set_question`](Self::set_question) last recorded for a snapshot.
    pub(super) fn question(&self, state: StateId) -> Option<Tokens> {
        self.snapshots[&state].question
    }

    /// Whether `state` holds the rolling snapshot of stream `id`.
    pub(super) fn rolls_with(&self, state: StateId, id: RequestId) -> bool {
        self.snapshots.get(&state).is_some_and(|entry| entry.rolls_with == Some(id))
    }

    /// Whether a snapshot has one reader and no pin.
    pub(super) fn can_take_over(&self, state: StateId) -> bool {
        self.snapshots.get(&state).is_some_and(|entry| entry.readers == 1 && entry.pins == 0)
    }

    /// Whether `take` would give a state.
    pub(super) fn can_take(&self, worth: Worth) -> bool {
        self.free() > 0 || self.first_to_evict(worth).is_some()
    }

    fn first_to_evict(&self, worth: Worth) -> Option<StateId> {
        self.idle.first().filter(|place| place.0 <= worth).map(|place| place.2)
    }
}
