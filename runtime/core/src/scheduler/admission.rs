//! Moving requests from the queue to slots.
//!
//! A request is admitted only with pages for all that it has to read, so half-read prompts can't
//! deadlock. Nobody passes a head of the queue that has no room, so a long prompt gets its turn.

use super::Scheduler;
use crate::policy::{Said, Verdict};
use crate::{Displace, Ending, Event, Pages, Purpose, Refusal, RequestId};

impl Scheduler {
    pub(super) fn admit(&mut self) {
        let is_stuck = self.blocked.is_some_and(|head| self.room_for(head, &[]).is_none());
        if is_stuck || self.view.jobs.waiting.is_empty() {
            return;
        }
        self.blocked = None;
        let mut admitted = Vec::new();
        let (mut queue, mut is_stale) = (self.queue(), false);
        while let Some(id) = queue.next() {
            let is_waiting = self.view.jobs.waiting.contains(&id);
            if !is_waiting || !(self.starved.contains(&id) || self.may_start(id)) {
                continue;
            }
            match self.room_for(id, &admitted) {
                // An admission can change the order, but only matters if there is room for more.
                Some(_) if is_stale => (queue, is_stale) = (self.queue(), false),
                Some(room) if room.iter().any(|&(holder, _)| self.view.jobs[holder].in_flight) => {
                    self.held.extend(room.into_iter().map(|(holder, _)| holder));
                    return;
                }
                Some(room) => {
                    self.displace(&room, id);
                    self.seat(id);
                    admitted.push(id);
                    is_stale = true;
                }
                None => {
                    self.resume_parked(id);
                    if !(self.nothing_runs() && self.reclaim(Some(id))) {
                        self.blocked = Some(id);
                        return;
                    }
                    (queue, is_stale) = (self.queue(), false);
                }
            }
        }
    }

    /// The waiting requests in the order of their turns.
    fn queue(&self) -> impl Iterator<Item = RequestId> + use<> {
        let starved: Vec<_> = self.view.jobs.waiting.among(&self.starved).collect();
        starved.into_iter().chain(self.counsel.rank(
            &self.view,
            self.view.waiting(),
            Purpose::Serve,
        ))
    }

    /// Asks the policy whether a request may start, and acts on a refusal or a review.
    pub(super) fn may_start(&mut self, id: RequestId) -> bool {
        let said = self.counsel.admit(&self.view, &self.view.jobs[id]);
        let Some(Said { advice, rule }) = said else {
            self.set_review(id, None);
            return true;
        };
        let (may_start, rule) = (advice.verdict == Verdict::Start, rule.clone());
        self.set_review(id, advice.review);
        match advice.verdict {
            Verdict::Start => {}
            Verdict::Defer => self.excuse.rule = Some(rule),
            Verdict::Refuse(reason) => {
                self.end(id, Ending::Refused(Refusal::ByRule { rule, reason }));
            }
        }
        may_start
    }

    fn displace(&mut self, room: &[(RequestId, Displace)], claimant: RequestId) {
        for &(holder, how) in room {
            if how == Displace::Evict {
                self.preempt(holder);
            } else {
                self.give_way(holder, claimant);
                self.park(holder);
            }
            // An earlier arrival is counted with the rest of the queue, when the claimant is seated.
            if holder > claimant && !self.view.jobs[holder].stalled {
                self.pass_over([holder], claimant);
            }
        }
    }

    /// Lets parked requests pass a `head` that waits for pages. They need none, and finishing them
    /// frees theirs.
    fn resume_parked(&mut self, head: RequestId) {
        let jobs = &self.view.jobs;
        let parked: Vec<_> = jobs.waiting.among(&jobs.parked).collect();
        for id in parked {
            let starved = self.view.jobs.waiting.among(&self.starved).next();
            if self.view.free_slots() == 0 || starved.is_some() {
                return;
            }
            let has_pages = self.view.lacking(&self.view.jobs[id]) == Pages::ZERO;
            if id != head && has_pages && self.may_start(id) {
                self.seat(id);
            }
        }
    }

    /// Whether no room will come free by waiting.
    fn nothing_runs(&self) -> bool {
        self.view.flights.is_empty() && self.view.running().all(|job| job.stalled)
    }

    fn seat(&mut self, id: RequestId) {
        self.take_room(id);
        self.tell_of(id, |job| Event::Admitted(job));
        let passed: Vec<_> = self.view.jobs.waiting.before(id).collect();
        self.pass_over(passed, id);
    }
}
