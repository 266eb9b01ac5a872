//! `retain` and `retain_for_tool`: keep a finished request's KV pages cached until its next turn.

use std::time::Duration;

use laneway_core::{Job, Policy, Question, Questions, View};

/// Pins a finished request's KV pages in the prefix cache for `time`, or until the next turn of its
/// conversation is admitted. In text: `retain(30s)`.
///
/// The rule applies only to requests that name a conversation. Good for chats whose callers come
/// back soon. It does badly when they don't, because their pinned pages push other prefixes out of
/// the cache.
pub fn retain(time: Duration) -> Retain {
    Retain { name: "retain", time, applies: |job| job.request.conversation.is_some() }
}

/// Pins the KV pages of an answer that calls a tool for `time`, or until the request that brings
/// the tool's result is admitted. In text: `retain_for_tool(60s)`.
///
/// The request needn't name a conversation: its next turn is known by repeating its prompt. The
/// pages are given up whenever a live request needs them, so the rule delays nobody. It only has
/// other cached prefixes evicted first.
pub fn retain_for_tool(time: Duration) -> Retain {
    Retain { name: "retain_for_tool", time, applies: |job| job.tool.is_some() }
}

/// The rule that [`retain`] and [`retain_for_tool`] make.
#[derive(Clone, Copy, Debug)]
pub struct Retain {
    name: &'static str,
    time: Duration,
    applies: fn(&Job) -> bool,
}

impl Policy for Retain {
    fn name(&self) -> String {
        format!("{}({:?})", self.name, self.time)
    }

    fn answers(&self) -> Questions {
        Question::Retain.into()
    }

    fn retain(&self, _: &View, job: &Job) -> Option<Duration> {
        (self.applies)(job).then_some(self.time)
    }
}
