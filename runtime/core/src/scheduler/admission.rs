//! Moving requests from the queue to slots.
//!
//! A request is admitted only with pages for all that it has to read, so half-read prompts can't
//! deadlock. Nobody passes a head of the queue that has no room, so a long prompt gets its turn.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Excuse, Scheduler};
use crate::policy::{Said, Verdict};
use crate::{Admit, Displace, Ending, Event, Pages, Purpose, Refusal, RequestId, Time};

/// Waiting requests in the order of their turns: all of them, or only the first few.
struct Turns {
    ids: std::vec::IntoIter<RequestId>,
    is_whole: bool,
}

impl Scheduler {
    pub(super) fn admit(&mut self) {
        let is_stuck = self.blocked.is_some_and(|head| self.room_for(head, &[]).is_none());
        if is_stuck || self.view.jobs.waiting.is_empty() {
            return;
        }
        self.blocked = None;
        let mut admitted = Vec::new();
        let (mut queue, mut is_stale) = (self.queue(), false);
        self.counsel.weigh(|| self.next_admission(&admitted));
        while let Some(id) = self.next_turn(&mut queue) {
            let is_waiting = self.view.jobs.waiting.contains(&id);
            if !is_waiting || !self.may_start(id) {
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
                    self.seat(id, &room);
                    admitted.push(id);
                    self.counsel.weigh(|| self.next_admission(&admitted));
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

    /// Whom the policy would have seated next, and who would make room, without acting on it.
    fn next_admission(
        &self,
        admitted: &[RequestId],
    ) -> Option<(RequestId, Vec<(RequestId, Displace)>)> {
        let mut queue = self.counsel.rank(&self.view, self.view.waiting(), Purpose::Serve);
        let head = queue.find(|&id| self.verdict(id) == Verdict::Start)?;
        Some((head, self.room_for(head, admitted)?))
    }

    fn verdict(&self, id: RequestId) -> Verdict {
        let said = self.counsel.admit(&self.view, &self.view.jobs[id]);
        said.map_or(Verdict::Start, |said| said.advice.verdict)
    }

    /// The starved, and then the two that the policy puts first. Few decisions look any further.
    fn queue(&self) -> Turns {
        let starved = self.view.jobs.waiting.among(&self.starved);
        let ids: Vec<_> =
            starved.chain(self.counsel.first(&self.view, self.view.waiting(), 2)).collect();
        Turns { is_whole: self.view.waiting().len() <= 2, ids: ids.into_iter() }
    }

    fn next_turn(&self, turns: &mut Turns) -> Option<RequestId> {
        if turns.ids.len() == 0 && !turns.is_whole {
            let ids = self.counsel.rank(&self.view, self.view.waiting(), Purpose::Serve);
            *turns = Turns { ids, is_whole: true };
        }
        turns.ids.next()
    }

    /// Asks the policy whether a request may start, and acts on a refusal or a review.
    pub(super) fn may_start(&mut self, id: RequestId) -> bool {
        self.counsel.weigh(|| matches!(self.verdict(id), Verdict::Refuse(_)));
        let Some((Admit { verdict, review, until }, rule)) = self.ask_to_admit(id) else {
            self.set_review(id, None);
            return true;
        };
        self.set_review(id, review);
        match verdict {
            Verdict::Start => return true,
            Verdict::Defer => self.excuse.add(Excuse::until(until.map(|time| (time, id)), &rule)),
            Verdict::Refuse(reason) => {
                self.end(id, Ending::Refused(Refusal::ByRule { rule, reason }));
            }
        }
        false
    }

    /// Asks the policy whether a request may start, and only notes whether it is deferred.
    pub(super) fn ask_to_admit(&mut self, id: RequestId) -> Option<(Admit, Arc<str>)> {
        let job = &self.view.jobs[id];
        let said = self.counsel.admit(&self.view, job);
        let said = said.map(|Said { advice, rule }| (advice, rule.clone()));
        match &said {
            Some((advice, rule)) if advice.verdict == Verdict::Defer && job.slot.is_none() => {
                let until = advice.until.filter(|&time| time != Time::NEVER);
                self.view.deferrals.insert(id, (rule.clone(), until))
            }
            _ => self.view.deferrals.remove(&id),
        };
        said
    }

    /// Lets parked requests pass a `head` that waits for pages. They need none, and finishing them
    /// frees theirs.
    fn resume_parked(&mut self, head: RequestId) {
        let jobs = &self.view.jobs;
        let parked: Vec<_> = jobs.waiting.among(&jobs.parked).collect();
        for id in parked {
            if self.view.free_slots() == 0 || self.any_starves_in_queue() {
                return;
            }
            let has_pages = self.view.lacking(&self.view.jobs[id]) == Pages::ZERO;
            if id != head && has_pages && self.may_start(id) {
                self.seat(id, &[]);
            }
        }
    }

    /// Whether no room will come free by waiting.
    fn nothing_runs(&self) -> bool {
        self.view.flights.is_empty() && self.view.running().all(|job| job.stalled)
    }

    /// Seats a request, in the `room` that others must make for it.
    fn seat(&mut self, id: RequestId, room: &[(RequestId, Displace)]) {
        for &(holder, how) in room {
            if how == Displace::Evict {
                self.preempt(holder);
            } else {
                self.give_way(holder, id);
                self.park(holder);
            }
        }
        let [first, earliest] = self.passed_in_queue(id);
        self.take_room(id);
        self.tell_of(id, |job| Event::Admitted(job));
        let displaced = room.iter().map(|&(holder, _)| holder);
        let passed = displaced.filter(|&holder| !self.view.jobs[holder].stalled).chain(earliest);
        let passed: BTreeSet<_> = passed.collect();
        if let Some(deferred) = first.filter(|first| !passed.contains(first)) {
            self.view.jobs[deferred].passed_over += 1;
        }
        self.pass_over(passed, id);
    }
}
