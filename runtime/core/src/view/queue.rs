//! The requests that want a slot.

use std::collections::{BTreeSet, VecDeque};

use crate::RequestId;

/// Ids in order of arrival. They are kept in an array, because every admission goes through all of
/// them, and that is several times slower in a tree.
#[derive(Debug, Default)]
pub(crate) struct Queue(VecDeque<RequestId>);

impl Queue {
    /// Adds `id` to the queue if `belongs` is set, and otherwise removes it.
    pub(crate) fn set(&mut self, id: RequestId, belongs: bool) {
        match (self.0.binary_search(&id), belongs) {
            (Err(at), true) => self.0.insert(at, id),
            (Ok(at), false) => drop(self.0.remove(at)),
            _ => {}
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn contains(&self, id: &RequestId) -> bool {
        self.0.binary_search(id).is_ok()
    }

    pub(crate) fn get(&self, index: usize) -> Option<RequestId> {
        self.0.get(index).copied()
    }

    pub(crate) fn ids(&self) -> impl ExactSizeIterator<Item = RequestId> + Clone {
        self.0.iter().copied()
    }

    /// The ids that are both in the queue and in `set`.
    pub(crate) fn among(&self, set: &BTreeSet<RequestId>) -> impl Iterator<Item = RequestId> {
        set.iter().copied().filter(|id| self.contains(id))
    }
}
