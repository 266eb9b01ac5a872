//! Read-only access to the scheduler's state, for the code that plans and explains.

use super::state::{DecodeLane, ReadLane, TileEncoder, WaitQueue};
use crate::policy::Evaluator;
use crate::view::IdSet;
use crate::{Job, View};

/// Shared references to the scheduler's state. A function that takes a `Context` can work out a
/// decision, but can't act on it. A plan can therefore be made and dropped freely, as when the test
/// kit repeats it without one rule.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub(super) view: &'a View,
    pub(super) policy: &'a Evaluator,
    pub(super) queue: &'a WaitQueue,
    pub(super) read_lane: &'a ReadLane,
    pub(super) decode_lane: &'a DecodeLane,
    pub(super) tiles: &'a TileEncoder,
}

impl<'a> Context<'a> {
    /// Whether a running request may be in a step that starts now.
    #[inline]
    pub(super) fn is_ready(&self, job: &Job) -> bool {
        self.view.could_run(job) && !self.queue.is_held(job.id)
    }

    /// The starved requests in `set` that are ready, the earliest first.
    pub(super) fn starved_among(self, set: &'a IdSet) -> impl Iterator<Item = &'a Job> {
        let starved = set.among(self.queue.starved()).map(|id| &self.view.jobs[id]);
        starved.filter(move |job| self.is_ready(job))
    }
}
