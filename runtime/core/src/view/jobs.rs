//! The table of requests, with a set of ids for each phase.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use super::IdSet;
use crate::{IdMap, Job, Phase, RequestId};

/// Every request's `Job`, and sets of their ids by phase. Each set is in order of submission. A
/// request that has ended is in no set, but stays in the table until the fence of any step that it
/// is in.
#[derive(Debug, Default)]
pub(crate) struct Jobs {
    indices: IdMap<usize>,
    /// The requests are kept outside the map, so that the map stays small enough for the
    /// processor's cache.
    jobs: Vec<Job>,
    /// The requests without a slot that have been borrowed mutably since `take_changed`. They include
    /// all that have joined the queue, left it or changed in it.
    changed: Vec<RequestId>,
    pub(crate) live: BTreeSet<RequestId>,
    /// The requests that want a slot.
    pub(crate) waiting: BTreeSet<RequestId>,
    pub(crate) reading: IdSet,
    /// The requests that decode and are not stalled.
    pub(crate) streams: IdSet,
    pub(crate) running: IdSet,
    pub(crate) parked: IdSet,
    pub(crate) stalled: IdSet,
}

impl Jobs {
    pub(crate) fn insert(&mut self, job: Job) {
        let id = job.id;
        self.indices.insert(id, self.jobs.len());
        self.jobs.push(job);
        self.refile(id);
    }

    pub(crate) fn remove(&mut self, id: RequestId) {
        if let Some(index) = self.indices.remove(id) {
            self.jobs.swap_remove(index);
            if let Some(moved) = self.jobs.get(index) {
                self.indices[moved.id] = index;
            }
        }
    }

    #[inline(always)]
    pub(crate) fn get(&self, id: RequestId) -> Option<&Job> {
        self.jobs.get(*self.indices.get(id)?).filter(|job| job.phase != Phase::Ended)
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, id: RequestId) -> Option<&mut Job> {
        Some(self.borrow_at(*self.indices.get(id)?)).filter(|job| job.phase != Phase::Ended)
    }

    #[inline(always)]
    fn borrow_at(&mut self, index: usize) -> &mut Job {
        let job = &mut self.jobs[index];
        if job.slot.is_none() && self.changed.last() != Some(&job.id) {
            self.changed.push(job.id);
        }
        job
    }

    /// The requests that may have joined the queue, left it or changed in it since the last call.
    pub(crate) fn take_changed(&mut self) -> Vec<RequestId> {
        std::mem::take(&mut self.changed)
    }

    /// Those of `ids` that are in the queue.
    pub(crate) fn waiting_among(
        &self,
        ids: &BTreeSet<RequestId>,
    ) -> impl Iterator<Item = RequestId> {
        ids.iter().copied().filter(|id| self.waiting.contains(id))
    }

    pub(crate) fn among<'a>(
        &'a self,
        set: &'a IdSet,
    ) -> impl ExactSizeIterator<Item = &'a Job> + Clone {
        set.ids().map(|id| &self[id])
    }

    pub(crate) fn set_phase(&mut self, id: RequestId, phase: Phase) {
        self[id].phase = phase;
        self.refile(id);
    }

    pub(crate) fn set_stalled(&mut self, id: RequestId, stalled: bool) {
        self[id].stalled = stalled;
        self.refile(id);
    }

    fn refile(&mut self, id: RequestId) {
        use Phase::{Decoding, Ended, Parked, Preempted, Reading, Waiting};
        let Job { phase, stalled, .. } = self[id];
        let waits = matches!(phase, Waiting | Parked | Preempted) && !stalled;
        for (set, belongs) in [(&mut self.waiting, waits), (&mut self.live, phase != Ended)] {
            _ = if belongs { set.insert(id) } else { set.remove(&id) };
        }
        self.reading.set(id, phase == Reading);
        self.streams.set(id, phase == Decoding && !stalled);
        self.running.set(id, matches!(phase, Reading | Decoding));
        self.parked.set(id, phase == Parked);
        self.stalled.set(id, stalled && phase != Ended);
    }
}

impl Index<RequestId> for Jobs {
    type Output = Job;
    #[inline(always)]
    fn index(&self, id: RequestId) -> &Job {
        &self.jobs[self.indices[id]]
    }
}

impl IndexMut<RequestId> for Jobs {
    #[inline(always)]
    fn index_mut(&mut self, id: RequestId) -> &mut Job {
        self.borrow_at(self.indices[id])
    }
}
