//! Whose prompt the read lane takes next.
//!
//! The read that has begun keeps the lane until it is done or gives way. One that gave way gets the
//! lane back when the read that it gave way to is done.

use std::sync::Arc;

use super::{Excuse, Scheduler};
use crate::view::Attempt;
use crate::{Draft, Event, Job, Lane, Occasion, Pause, Purpose, RequestId};

impl Scheduler {
    pub(super) fn lead(&self) -> Result<&Job, Excuse> {
        let view = &self.view;
        let mut starved = self.starved_among(&view.jobs.reading);
        if let Some(job) = starved.find(|job| self.can_read(job)) {
            return Ok(job);
        }
        let mut barred_by = None;
        let mut may_lead = |job: &&Job| {
            self.can_read(job) && {
                let bar = self.lead_barred_by(job);
                barred_by = barred_by.or(bar);
                bar.is_none()
            }
        };
        let incumbent = self.begun.iter().rev().map(|&id| &view.jobs[id]).find(&mut may_lead);
        let mut contenders = self.contenders().filter(may_lead);
        let lead = match incumbent {
            Some(read) => contenders.find(|job| self.would_give_way(read, job)).or(incumbent),
            None => contenders.next(),
        };
        lead.ok_or_else(|| Excuse::by(barred_by))
    }

    /// The running reads that have not had the lane, in the order of their turns.
    pub(super) fn contenders(&self) -> impl Iterator<Item = &Job> {
        let waiting = self.view.reading().filter(|job| !self.begun.contains(&job.id));
        self.counsel.rank(&self.view, waiting, Purpose::Serve).map(|id| &self.view.jobs[id])
    }

    /// Whether `job` is ready, and so are any others in a chunk that it has begun.
    pub(super) fn can_read(&self, job: &Job) -> bool {
        let mut others = self.chunks.of(job.id).into_iter().flat_map(|chunk| chunk.members());
        self.is_ready(job) && others.all(|id| self.is_ready(&self.view.jobs[id]))
    }

    /// Whether `job` is ready, and no rule keeps it from leading a step.
    pub(super) fn may_lead(&self, job: &Job) -> bool {
        self.can_read(job) && self.lead_barred_by(job).is_none()
    }

    fn lead_barred_by(&self, job: &Job) -> Option<&Arc<str>> {
        let empty = Draft::new(Lane::Read, self.view.capabilities.layers());
        self.counsel.bars(&self.view, job, &empty)
    }

    pub(super) fn would_give_way(&self, read: &Job, to: &Job) -> bool {
        read.yielding
            || match self.counsel.pause(&self.view, read, Occasion::Waiting(to)) {
                Some(said) => said.advice == Pause::GiveWay,
                None => self.counsel.prefers(&self.view, to, read).is_some(),
            }
    }

    /// Records that a request lets `to` go first, if it is a read that has begun.
    pub(super) fn give_way(&mut self, id: RequestId, to: RequestId) {
        let job = &mut self.view.jobs[id];
        if matches!(job.attempt, Attempt::Running | Attempt::Paused) {
            (job.attempt, job.yielding) = (Attempt::Paused, false);
            job.gave_way += 1;
            self.tell_of(id, |job| Event::GaveWay { job, to });
        }
    }

    /// Gives the lane to `readers`, of which the first is the lead.
    pub(super) fn take_lane(&mut self, readers: &[RequestId]) {
        let lead = readers[0];
        if let Some(&incumbent) = self.begun.last().filter(|id| !readers.contains(id)) {
            self.give_way(incumbent, lead);
        }
        self.begun.retain(|id| !readers.contains(id));
        self.begun.extend(readers.iter().rev());
        self.run_reads(readers);
    }

    /// Starts or resumes `readers`, and leaves the order of turns as it is.
    pub(super) fn run_reads(&mut self, readers: &[RequestId]) {
        for &id in readers {
            let job = &mut self.view.jobs[id];
            job.has_run = true;
            match std::mem::replace(&mut job.attempt, Attempt::Running) {
                Attempt::Unstarted => {
                    self.set_review(id, None);
                    self.tell_of(id, |job| Event::Started(job));
                }
                Attempt::Paused => self.tell_of(id, |job| Event::Resumed(job)),
                Attempt::Running | Attempt::Complete => {}
            }
        }
    }
}
