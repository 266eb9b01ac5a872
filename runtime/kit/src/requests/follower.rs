//! Chooses which requests the scheduler is asked about after each decision, and keeps the story of
//! the one that was wanted.

use std::collections::BTreeMap;

use laneway_core::{Job, RequestId, Scheduler, Time, View};

use super::cause::Doing;
use super::teller::Teller;
use super::{Line, Story};
use crate::watchers::TraceRow;

/// How many of the oldest live requests are asked about, besides those that run. The limit keeps a
/// long queue from slowing a real engine's decisions.
const MOST_FOLLOWED: usize = 256;

/// The request that is to be explained.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The request with this [id](Line::id).
    Request(u64),
    /// The request that went furthest past one of its targets, in seconds. If none did, it is the
    /// one that waited longest for its first token, whether or not that came.
    ///
    /// Which request that is can't be known in advance, so all those that run are followed, and the
    /// 256 oldest. Time spent further back in the queue is put down to
    /// [`Cause::Queue`](super::Cause::Queue). A simulation is deterministic, so it can be run once
    /// to [find](super::RequestLog::line) the id, and again for the whole story.
    Worst,
}

#[derive(Debug)]
pub(super) struct Follower {
    subject: Subject,
    /// A teller for each live request that may be the subject.
    tellers: BTreeMap<RequestId, Teller>,
    /// The requests that were asked about after the latest decision.
    asked: Vec<RequestId>,
    /// The subject, as far as that is known among the requests that have ended.
    told: Option<(Line, Teller)>,
}

impl Follower {
    pub(super) fn new(subject: Subject) -> Self {
        Self { subject, tellers: BTreeMap::new(), asked: Vec::new(), told: None }
    }

    pub(super) fn subject(&self) -> Subject {
        self.subject
    }

    fn may_be(&self, id: u64) -> bool {
        [Subject::Worst, Subject::Request(id)].contains(&self.subject)
    }

    /// Begins to follow `job`, whose id in the trace is `id`, if it may be the subject.
    pub(super) fn arrive(&mut self, view: &View, job: &Job, id: u64) {
        if self.may_be(id) {
            self.tellers.insert(job.id, Teller::new(job.arrived, Some(view.waiting().len())));
        }
    }

    pub(super) fn inspect(&mut self, scheduler: &Scheduler) {
        let (view, wait) = (scheduler.view(), scheduler.waits());
        for id in self.asked.drain(..) {
            if let Some(teller) = self.tellers.get_mut(&id) {
                teller.enter(view.now(), Doing::default());
            }
        }
        self.asked.extend(self.tellers.keys().take(MOST_FOLLOWED));
        if let Some(&last) = self.asked.last().filter(|_| self.tellers.len() > MOST_FOLLOWED) {
            self.asked.extend(view.running().map(|job| job.id).filter(|&id| id > last));
        }
        for job in self.asked.iter().filter_map(|&id| view.job(id)) {
            if let Some(teller) = self.tellers.get_mut(&job.id) {
                teller.enter(view.now(), Doing::of(scheduler, job, wait(job.id)));
            }
        }
    }

    pub(super) fn token(&mut self, job: &Job, now: Time) {
        if let Some(teller) = self.tellers.get_mut(&job.id) {
            teller.token(now, job.generated);
        }
    }

    /// Keeps the story of a request that has just ended, if it is the subject so far.
    pub(super) fn end(&mut self, line: &Line, now: Time) {
        let teller = line.engine_id.and_then(|id| self.tellers.remove(&RequestId(id)));
        let is_worse = self.told.as_ref().is_none_or(|(told, _)| line.compare(told).is_gt());
        if self.may_be(line.id) && is_worse {
            let mut teller = teller.unwrap_or_else(|| Teller::new(now, None));
            teller.end(now);
            self.told = Some((line.clone(), teller));
        }
    }

    /// `start` is when the replay began, and `rows` has each request by the engine's id.
    pub(super) fn story(&self, start: Time, rows: &[TraceRow]) -> Option<Story> {
        self.told.as_ref().map(|(line, teller)| teller.story(line, start, rows))
    }
}
