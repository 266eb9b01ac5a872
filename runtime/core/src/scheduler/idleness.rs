//! Telling a policy that waits on purpose from one that has hung.
//!
//! A rule may leave the device idle until any time that it names. The policy is late from the moment
//! when such a time passes and nothing runs, or when it holds work back without naming a time. It
//! has hung once it has been late for longer than [`Settings::longest_idle`](super::Settings).

use std::time::Duration;

use crate::{RequestId, Time, View};

/// When a rule says that work can go on, and the request that it said so of.
pub(super) type Due = (Time, RequestId);

/// One spell in which the device is idle although there is work.
#[derive(Debug, Default)]
pub(super) struct IdleSpell {
    /// The earliest time that was named. Naming a later one doesn't release the policy from it, but
    /// the end of its request does.
    due: Option<Due>,
    late_since: Option<Time>,
}

impl IdleSpell {
    /// Takes in a decision that has started nothing, and returns whether the policy has hung.
    ///
    /// `named` is the earliest time that the rules which hold the work back have named, and `timer`
    /// is when the policy is next asked for any reason.
    pub(super) fn has_hung(
        &mut self,
        view: &View,
        named: Option<Due>,
        timer: Option<Time>,
        longest: Duration,
    ) -> bool {
        let now = view.now();
        let due = self.due.take().filter(|&(_, id)| view.job(id).is_some());
        let mut deadline = || *self.late_since.get_or_insert(now) + longest;
        let Some(named) = named.filter(|&(time, _)| time != Time::NEVER) else {
            let deadline = deadline();
            return timer.is_none_or(|time| time > deadline || time == Time::NEVER);
        };
        let is_missed = due.is_some_and(|(time, _)| time <= now);
        self.due = Some(due.filter(|_| !is_missed).map_or(named, |due| due.min(named)));
        is_missed && now > deadline()
    }
}
