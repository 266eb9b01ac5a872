//! `wait_limit`: refuses a request that has waited too long to start.

use std::time::Duration;

use laneway_core::{Admit, Job, Policy, Question, Questions, View};

/// Refuses a request whose read has not begun within `wait` of its arrival. In text:
/// `wait_limit(5s)`.
///
/// Good for shedding work that callers have probably given up on. It does badly at failing fast:
/// the caller is refused only when the time is up, whereas [`queue_limit`](crate::queue_limit)
/// refuses at once.
pub fn wait_limit(wait: Duration) -> WaitLimit {
    WaitLimit { wait }
}

/// The rule that [`wait_limit`] makes.
#[derive(Clone, Copy, Debug)]
pub struct WaitLimit {
    wait: Duration,
}

impl Policy for WaitLimit {
    fn name(&self) -> String {
        format!("wait_limit({:?})", self.wait)
    }

    fn answers(&self) -> Questions {
        Question::Admit.into()
    }

    fn admit(&self, view: &View, job: &Job) -> Option<Admit> {
        (!job.has_run).then(|| match view.waited(job) < self.wait {
            true => Admit::start().review_at(job.arrived + self.wait),
            false => Admit::refuse(format!("it could not start within {:?}", self.wait)),
        })
    }
}
