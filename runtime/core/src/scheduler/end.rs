//! How a request loses what it holds: for a while when it is parked or preempted, and for good when
//! it ends.
//!
//! A request that ends while its step is in flight keeps its memory until that step's fence.

use super::{Order, Scheduler};
use crate::view::Attempt;
use crate::{Ending, Event, Failure, Fault, Finish, Phase, RequestId};

impl Scheduler {
    /// Ends a request whose caller has gone.
    pub fn cancel(&mut self, id: RequestId) {
        self.end(id, Ending::Cancelled);
    }

    /// Ends a request whose caller has seen the end of its answer, such as a stop string.
    pub fn stop(&mut self, id: RequestId) {
        self.end(id, Ending::Finished(Finish::Stop));
    }

    /// Ends a request that can't go on.
    pub fn fail(&mut self, id: RequestId, failure: Failure) {
        self.end(id, Ending::Failed(failure));
    }

    /// Fails every live request. If the back end is lost, all later requests will fail too.
    pub(super) fn fail_all(&mut self, fault: &Fault) {
        if matches!(fault, Fault::Lost(_)) {
            self.lost.get_or_insert_with(|| fault.clone());
        }
        while let Some(&id) = self.view.jobs.live.first() {
            self.fail(id, Failure::Backend(fault.clone()));
        }
    }

    /// Ends a request with `ending`. Does nothing if it has already ended.
    pub(super) fn end(&mut self, id: RequestId, ending: Ending) {
        let Some(job) = self.view.job(id) else { return };
        if let Some(time) = job.deadline() {
            self.timeouts.remove(&(time, id));
        }
        if matches!(ending, Ending::Finished(_)) {
            self.finish(id);
        }
        self.queue.forget(&mut self.view.jobs[id]);
        self.view.jobs.set_phase(id, Phase::Ended);

        let job = &self.view.jobs[id];
        self.outbox.tell(&mut self.policy, &self.view, Event::Ended { job, ending: &ending });
        self.outbox.push(Order::End(id, ending));
        if !job.in_flight {
            self.discard(id);
        }
    }

    /// Learns whether a finished answer calls a tool, and pins its pages if the policy says so.
    fn finish(&mut self, id: RequestId) {
        let job = &mut self.view.jobs[id];
        job.tool = job.request.reply_format.as_ref().and_then(|it| it.tool_called(&job.answer));
        self.view.memory.mark_tool_loop(job);
        let job = &self.view.jobs[id];
        let retention = || self.policy.retain(&self.view, job).filter(|time| !time.is_zero());
        self.policy.count_influence(retention);
        if let Some(time) = retention() {
            self.view.memory.pin(&self.view.jobs[id], self.view.now + time);
        }
    }

    /// Frees all that an ended request holds, and forgets it.
    pub(super) fn discard(&mut self, id: RequestId) {
        self.free_slot(id);
        self.free_pages(id);
        self.decode_lane.take_guesses(&self.view.jobs[id]);
        self.view.deferrals.remove(&id);
        self.view.jobs.remove(id);
    }

    /// Takes a request's slot. It keeps its pages, and later goes on from where it was.
    pub(super) fn park(&mut self, id: RequestId) {
        self.free_slot(id);
        self.view.jobs.set_phase(id, Phase::Parked);
        self.tell_of(id, |job| Event::Parked(job));
    }

    /// Takes a request's slot and pages. It goes back to the queue, and is later read again.
    pub(super) fn preempt(&mut self, id: RequestId) {
        self.free_slot(id);
        self.free_pages(id);
        self.view.jobs.set_phase(id, Phase::Preempted);
        let job = &mut self.view.jobs[id];
        job.preemptions += 1;
        job.lost = job.lost.max(job.read);
        job.attempt = Attempt::Unstarted;
        self.view.memory.enqueue(job);
        self.tiles.update_unencoded(job);
        self.tell_of(id, |job| Event::Preempted(job));
    }

    /// Drops the pin (a conversation's retained pages) that expires first. Returns whether there
    /// was one.
    pub(super) fn unpin(&mut self) -> bool {
        self.view.memory.unpin().then(|| self.queue.unblock()).is_some()
    }

    fn free_slot(&mut self, id: RequestId) {
        let job = &mut self.view.jobs[id];
        job.pausing_since = None;
        self.view.memory.free_slot(job);
        self.read_lane.leave(id);
        self.queue.unblock();
    }

    /// Frees a request's pages, and with them its recurrent state and the hidden states of any
    /// half-read chunk or tile.
    fn free_pages(&mut self, id: RequestId) {
        let job = &mut self.view.jobs[id];
        self.view.memory.free_pages(job);
        self.tiles.abandon(job);
        if job.attempt != Attempt::Unstarted {
            self.outbox.push(Order::Release(id));
        }
        self.read_lane.drop_rows(&mut self.view, id);
    }
}
