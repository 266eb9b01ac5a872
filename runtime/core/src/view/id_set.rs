//! A set of requests, such as the streams, whose size the slots or the KV pool bound.

use std::collections::{BTreeSet, VecDeque};

use crate::RequestId;

/// Ids in order of arrival. They are kept in an array, because a decision goes through whole sets,
/// and that is several times slower in a tree.
#[derive(Debug, Default)]
pub(crate) struct IdSet(VecDeque<RequestId>);

impl IdSet {
    /// Adds `id` to the set if `belongs` is set, and otherwise removes it.
    pub(crate) fn set(&mut self, id: RequestId, belongs: bool) {
        match (self.0.binary_search(&id), belongs) {
            (Err(at), true) => self.0.insert(at, id),
            (Ok(at), false) => drop(self.0.remove(at)),
            _ => {}
        }
    }

    pub(crate) fn contains(&self, id: &RequestId) -> bool {
        self.0.binary_search(id).is_ok()
    }

    #[inline]
    pub(crate) fn ids(&self) -> impl ExactSizeIterator<Item = RequestId> + Clone {
        self.0.iter().copied()
    }

    /// The ids that are both in this set and in `others`.
    pub(crate) fn among(&self, others: &BTreeSet<RequestId>) -> impl Iterator<Item = RequestId> {
        others.iter().copied().filter(|id| self.contains(id))
    }
}
