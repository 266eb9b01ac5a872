//! `queue_limit`: refuses new requests while the queue is full.

use laneway_core::{Admit, Job, Phase, Policy, Question, Questions, View};

/// Refuses a request that arrives when `length` requests are already waiting. In text:
/// `queue_limit(100)`.
///
/// When a burst arrives at an empty queue, the requests that will go straight into free slots don't
/// count towards the limit.
///
/// Good for telling a load balancer at once to try elsewhere. It does badly when prompts differ
/// widely in length, because the queue's length then says little about the wait. See
/// [`wait_limit`](crate::wait_limit) for that case.
pub fn queue_limit(length: u32) -> QueueLimit {
    QueueLimit { length }
}

/// The rule that [`queue_limit`] makes.
#[derive(Clone, Copy, Debug)]
pub struct QueueLimit {
    length: u32,
}

impl Policy for QueueLimit {
    fn name(&self) -> String {
        format!("queue_limit({})", self.length)
    }

    fn answers(&self) -> Questions {
        Question::Admit.into()
    }

    fn admit(&self, view: &View, job: &Job) -> Option<Admit> {
        let waiting = view.waiting().len();
        let is_burst = view.waiting().next().is_none_or(|oldest| oldest.submitted == view.now());
        let capacity = self.length.saturating_add(if is_burst { view.free_slots() } else { 0 });
        let is_full = job.phase == Phase::Arriving && waiting >= capacity as usize;
        is_full.then(|| Admit::refuse(format!("the queue is full, with {waiting} waiting")))
    }
}
