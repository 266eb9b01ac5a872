//! Inputs from outside: the clock, new requests, and what callers ask of their live requests.

use std::sync::Arc;

use super::Scheduler;
use crate::{
    Ending, Event, Failure, Job, Occasion, Pause, Phase, Request, RequestId, Time, TokenId, Tokens,
};

impl Scheduler {
    /// Moves the clock on to `now`, and acts on the timers that have expired.
    pub fn advance(&mut self, now: Time) {
        self.view.now = self.view.now.max(now);
        while let Some(&(_, id)) = self.timeouts.first().filter(|(time, _)| *time <= now) {
            let timeout = self.view.jobs[id].request.timeout.unwrap_or_default();
            self.fail(id, Failure::TimedOut(timeout));
        }
        while let Some(id) = self.queue.due_review(now) {
            // A stalled stream waits for its caller, and is asked about again once that reads on.
            if self.view.jobs[id].stalled {
                self.queue.set_review(&mut self.view.jobs[id], None);
            } else {
                self.may_start(id);
            }
        }
        while self.view.memory.next_pin_expiry().is_some_and(|time| time <= now) {
            self.unpin();
        }
    }

    /// Takes in a request, and queues it unless it is refused. Ids count from 0.
    pub fn arrive(&mut self, request: Arc<Request>) -> RequestId {
        let (view, id) = (&mut self.view, self.queue.next_id());
        let fit = view.capabilities.fit_sizes(&request);
        let mut job = Job::new(id, request, fit.clone().unwrap_or(Tokens::ZERO), view.now);
        if fit.is_ok() {
            view.memory.enqueue(&mut job);
            self.tiles.list(&mut job);
        }
        self.timeouts.extend(job.deadline().map(|time| (time, id)));
        view.jobs.insert(job);
        self.tell_of(id, |job| Event::Arrived(job));

        match (fit, self.lost.clone()) {
            (Err(refusal), _) => self.end(id, Ending::Refused(refusal)),
            (_, Some(fault)) => self.fail(id, Failure::Backend(fault)),
            _ => _ = self.may_start(id),
        }
        if self.view.job(id).is_some() {
            self.view.jobs.set_phase(id, Phase::Waiting);
            self.queue.unblock();
        }
        id
    }

    /// Offers guesses at the tokens that follow a request's answer so far, for its next decode step
    /// to check. They replace any earlier guesses, and never change the answer.
    ///
    /// The scheduler keeps as many as the back end, the policy's limits and the KV pool allow. A
    /// request with a logits hook keeps none, because its hook must see only the real answer.
    pub fn guess(&mut self, id: RequestId, tokens: Vec<TokenId>) {
        if let Some(job) = self.view.job(id) {
            self.decode_lane.set_guesses(&self.view.capabilities, job, tokens);
        }
    }

    /// Asks a request's read to let the next prompt go first.
    pub fn request_yield(&mut self, id: RequestId) {
        let Some(job) = self.view.job(id) else { return };
        let is_honoured = || {
            let is_reading = job.first_token.is_none();
            let answer = is_reading.then(|| self.policy.pause(&self.view, job, Occasion::Yield));
            answer.flatten().is_some_and(|answer| answer.advice == Pause::GiveWay)
        };
        self.policy.count_influence(is_honoured);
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
        self.view.jobs[id].pausing_since = self.view.pause_start().filter(|_| goes_on);
        if !stalled {
            self.view.jobs[id].awaited_since = Some(self.view.now);
        }
        self.view.jobs.set_stalled(id, stalled);
        self.queue.reset_starvation(&mut self.view.jobs[id]);
        self.queue.unblock();
        self.tell_of(id, |job| if stalled { Event::Stalled(job) } else { Event::Unstalled(job) });
    }
}
