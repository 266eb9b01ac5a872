//! How a request comes, what its caller can do to it, and how it ends.

use std::sync::Arc;

use super::{Order, Scheduler, broadcast};
use crate::{
    Ending, Event, Failure, Fault, Finish, Job, Occasion, Pause, Phase, Request, RequestId, Time,
    Tokens,
};

impl Scheduler {
    /// Moves the clock on to `now`, and acts on the timers that have expired.
    pub fn advance(&mut self, now: Time) {
        self.view.now = self.view.now.max(now);
        while let Some(&(_, id)) = self.timeouts.first().filter(|(time, _)| *time <= now) {
            let timeout = self.view.jobs[id].request.timeout.unwrap_or_default();
            self.end(id, Ending::Failed(Failure::TimedOut(timeout)));
        }
        while let Some(&(_, id)) = self.reviews.first().filter(|(time, _)| *time <= now) {
            self.blocked = None;
            self.may_start(id);
        }
        while self.view.pins.next_expiry().is_some_and(|time| time <= now) {
            self.unpin();
        }
    }

    /// Takes in a request. Their ids count from 0.
    pub fn arrive(&mut self, request: Arc<Request>) -> RequestId {
        let id = RequestId(self.arrivals);
        self.arrivals += 1;
        let capabilities = &self.view.capabilities;
        let fit = capabilities.fit_sizes(&request);
        let mut job = Job::new(id, request, fit.clone().unwrap_or(Tokens::ZERO), self.view.now);
        if fit.is_ok() && capabilities.shared_pages {
            let prompt = job.prompt;
            self.keyer.extend(&mut job, prompt, capabilities.page_size);
            job.cached = self.view.cached(&job);
        }
        self.timeouts.extend(deadline(&job));
        self.view.jobs.insert(job);
        if fit.is_ok() {
            self.list_tiles(id);
        }
        self.tell_of(id, |job| Event::Arrived(job));

        match (fit, self.lost.clone()) {
            (Err(refusal), _) => self.end(id, Ending::Refused(refusal)),
            (_, Some(fault)) => self.end(id, Ending::Failed(Failure::Backend(fault))),
            _ => self.enqueue(id),
        }
        id
    }

    fn enqueue(&mut self, id: RequestId) {
        self.may_start(id);
        if self.view.job(id).is_some() {
            self.view.jobs.set_phase(id, Phase::Waiting);
            self.blocked = None;
        }
    }

    /// Ends a request whose caller has gone.
    pub fn cancel(&mut self, id: RequestId) {
        self.end(id, Ending::Cancelled);
    }

    /// Ends a request whose caller has seen the end of its answer.
    pub fn stop(&mut self, id: RequestId) {
        self.end(id, Ending::Finished(Finish::Stop));
    }

    /// Ends a request that can't go on.
    pub fn fail(&mut self, id: RequestId, failure: Failure) {
        self.end(id, Ending::Failed(failure));
    }

    /// Asks a request's read to let the next prompt go first.
    pub fn request_yield(&mut self, id: RequestId) {
        let Some(job) = self.view.job(id) else { return };
        let is_honoured = || {
            let is_reading = job.first_token.is_none();
            let said = is_reading.then(|| self.counsel.pause(&self.view, job, Occasion::Yield));
            said.flatten().is_some_and(|said| said.advice == Pause::GiveWay)
        };
        self.counsel.weigh(is_honoured);
        if is_honoured() {
            self.view.jobs[id].yielding = true;
        } else {
            self.tell_of(id, |job| Event::YieldIgnored(job));
        }
    }

    /// Says whether a stream's caller has stopped taking its tokens. A stalled stream joins no
    /// step, and is the first to lose its slot or its pages to a request that needs them.
    pub fn set_stalled(&mut self, id: RequestId, stalled: bool) {
        let Some(job) = self.view.job(id) else { return };
        if job.stalled == stalled || job.first_token.is_none() || job.phase == Phase::Reading {
            return;
        }
        let goes_on = !stalled && job.phase == Phase::Decoding;
        self.view.jobs[id].pausing_since = self.pause_start().filter(|_| goes_on);
        if !stalled {
            self.view.jobs[id].awaited_since = Some(self.view.now);
        }
        self.view.jobs.set_stalled(id, stalled);
        self.forgive(id);
        self.blocked = None;
        self.tell_of(id, |job| if stalled { Event::Stalled(job) } else { Event::Unstalled(job) });
    }

    /// Gives a request its one ending.
    pub(super) fn end(&mut self, id: RequestId, ending: Ending) {
        let Some(job) = self.view.job(id) else { return };
        if let Some(deadline) = deadline(job) {
            self.timeouts.remove(&deadline);
        }
        if matches!(ending, Ending::Finished(_)) {
            self.retain(id);
        }
        self.set_review(id, None);
        self.starved.remove(&id);
        self.blocked = None;
        self.view.jobs.set_phase(id, Phase::Ended);

        let job = &self.view.jobs[id];
        let event = Event::Ended { job, ending: &ending };
        broadcast(&mut self.counsel, &mut self.observers, &self.view, event);
        self.orders.push_back(Order::End(id, ending));
        if !job.in_flight {
            self.discard(id);
        }
    }

    /// Fails every live request. If the back end is lost, so will all that come later.
    pub(super) fn fail_all(&mut self, fault: &Fault) {
        if matches!(fault, Fault::Lost(_)) {
            self.lost.get_or_insert_with(|| fault.clone());
        }
        while let Some(&id) = self.view.jobs.live.first() {
            self.end(id, Ending::Failed(Failure::Backend(fault.clone())));
        }
    }

    /// Sets when [`admit`](crate::Policy::admit) is next asked about a request.
    pub(super) fn set_review(&mut self, id: RequestId, review: Option<Time>) {
        if let Some(time) = std::mem::replace(&mut self.view.jobs[id].review, review) {
            self.reviews.remove(&(time, id));
        }
        self.reviews.extend(review.map(|time| (time, id)));
    }
}

fn deadline(job: &Job) -> Option<(Time, RequestId)> {
    Some((job.arrived + job.request.timeout?, job.id))
}
