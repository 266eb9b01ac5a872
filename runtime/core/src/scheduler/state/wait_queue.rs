//! The state of waiting: whether the queue is blocked, when to ask the policy about a request
//! again, and which requests have been overtaken too often.
//!
//! When a request is admitted, the earliest waiting request that no rule defers is *passed over*.
//! Only that one is counted. If all were, one tenant's whole backlog would reach the limit
//! together, and would then run ahead of everyone else. A request with a slot is passed over when
//! it is displaced, or when a step starts a later arrival's read and leaves it out.
//!
//! After [`Settings::patience`](crate::Settings#structfield.patience) such passes, a request is
//! *starved*: until it makes progress, it goes first in everything and can't be displaced. It is
//! still admitted only when no rule defers it.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Job, RequestId, Time};

#[derive(Debug, Default)]
pub(crate) struct WaitQueue {
    arrivals: u64,
    /// The head of the queue, if it didn't fit and nothing has since happened that could put
    /// another request first. While it still doesn't fit, a decision needn't rank the queue.
    blocked: Option<RequestId>,
    /// When the policy has asked to be consulted about each request again.
    reviews: BTreeSet<(Time, RequestId)>,
    /// Running requests chosen for displacement, which must wait for a step's fence. They join no
    /// new step in this decision.
    held: Vec<RequestId>,
    /// Each request's [`Job::passed_over`], less the times that it was passed over while a rule
    /// deferred it.
    passes: BTreeMap<RequestId, u32>,
    starved: BTreeSet<RequestId>,
    patience: u32,
}

impl WaitQueue {
    pub(crate) fn new(patience: u32) -> Self {
        Self { patience, ..Self::default() }
    }

    /// The id for a request that has just arrived. Ids give the order of arrival.
    pub(crate) fn next_id(&mut self) -> RequestId {
        self.arrivals += 1;
        RequestId(self.arrivals - 1)
    }

    /// Drops what is kept about a request that has ended.
    pub(crate) fn forget(&mut self, job: &mut Job) {
        self.set_review(job, None);
        self.passes.remove(&job.id);
        self.starved.remove(&job.id);
        self.unblock();
    }

    pub(crate) fn blocked(&self) -> Option<RequestId> {
        self.blocked
    }

    pub(crate) fn block(&mut self, head: RequestId) {
        self.blocked = Some(head);
    }

    /// Has the next decision rank the queue again. Call this when a request joins the queue, or
    /// when memory is freed or becomes easier to take.
    pub(crate) fn unblock(&mut self) {
        self.blocked = None;
    }

    /// Sets or cancels the time at which [`admit`](crate::Policy::admit) is next asked about `job`.
    pub(crate) fn set_review(&mut self, job: &mut Job, review: Option<Time>) {
        if let Some(time) = std::mem::replace(&mut job.review, review) {
            self.reviews.remove(&(time, job.id));
        }
        self.reviews.extend(review.map(|time| (time, job.id)));
    }

    pub(crate) fn next_review(&self) -> Option<Time> {
        self.reviews.first().map(|&(time, _)| time)
    }

    /// A request whose review is due. It stays due until its next review has been set.
    pub(crate) fn due_review(&mut self, now: Time) -> Option<RequestId> {
        let &(_, id) = self.reviews.first().filter(|(time, _)| *time <= now)?;
        self.unblock();
        Some(id)
    }

    pub(crate) fn hold(&mut self, victims: impl Iterator<Item = RequestId>) {
        self.held.extend(victims);
    }

    pub(crate) fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    #[inline]
    pub(crate) fn is_held(&self, id: RequestId) -> bool {
        self.held.contains(&id)
    }

    /// Forgets which requests were chosen for displacement and kept out of new steps. Every
    /// decision chooses anew whom to displace, since the policy may have changed its advice.
    pub(crate) fn release_held(&mut self) {
        self.held.clear();
    }

    /// Counts that `job` has been passed over once more. Returns its count if it has just become
    /// starved.
    pub(crate) fn pass_over(&mut self, job: &mut Job) -> Option<u32> {
        job.passed_over += 1;
        let times = *self.passes.entry(job.id).and_modify(|times| *times += 1).or_insert(1);
        (times >= self.patience && self.starved.insert(job.id)).then(|| self.unblock())?;
        Some(times)
    }

    /// Resets the count of how often a request was passed over, because it has made progress.
    #[inline]
    pub(crate) fn reset_starvation(&mut self, job: &mut Job) {
        if std::mem::take(&mut job.passed_over) > 0 {
            self.passes.remove(&job.id);
            self.starved.remove(&job.id);
        }
    }

    pub(crate) fn starved(&self) -> &BTreeSet<RequestId> {
        &self.starved
    }

    #[inline]
    pub(crate) fn is_starved(&self, id: RequestId) -> bool {
        self.starved.contains(&id)
    }
}
