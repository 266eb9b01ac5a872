//! `queue_limit`: a full queue turns newcomers away.

use laneway_core::{Admit, Job, Phase, Policy, Question, Questions, View};

/// Refuses a request that arrives when `length` are waiting. In text: `queue_limit(100)`.
///
/// A burst that arrives at an empty queue may also fill the free slots. Good for telling a load
/// balancer at once to try elsewhere. It does badly when prompts differ widely, since a count says
/// little about the wait: see [`wait_limit`](crate::wait_limit).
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
        let room = self.length.saturating_add(if is_burst { view.free_slots() } else { 0 });
        let is_full = job.phase == Phase::Arriving && waiting >= room as usize;
        is_full.then(|| Admit::refuse(format!("the queue is full, with {waiting} waiting")))
    }
}
