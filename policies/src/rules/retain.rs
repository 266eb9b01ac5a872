//! `retain`: keeps a conversation's KV pages cached until its next turn.

use std::time::Duration;

use laneway_core::{Job, Policy, Question, Questions, View};

/// Pins a finished request's KV pages in the prefix cache for `time`, or until the next turn of its
/// conversation is admitted. In text: `retain(30s)`.
///
/// The rule applies only to requests that name a conversation. Good for agents, which come back as
/// soon as a tool has run. It does badly when callers don't come back, because their pinned pages
/// push other prefixes out of the cache.
pub fn retain(time: Duration) -> Retain {
    Retain { time }
}

/// The rule that [`retain`] makes.
#[derive(Clone, Copy, Debug)]
pub struct Retain {
    time: Duration,
}

impl Policy for Retain {
    fn name(&self) -> String {
        format!("retain({:?})", self.time)
    }

    fn answers(&self) -> Questions {
        Question::Retain.into()
    }

    fn retain(&self, _: &View, job: &Job) -> Option<Duration> {
        job.request.conversation.is_some().then_some(self.time)
    }
}
