//! Telling a policy that leaves the device idle on purpose from one that has hung.
//!
//! A rule may leave the device idle until any time that it names. The policy is *late* from the
//! moment when such a time passes and nothing runs, or when it holds work back without naming a
//! time. It has hung once it has been late for longer than
//! [`Settings::longest_idle`](crate::Settings#structfield.longest_idle).

use std::sync::Arc;
use std::time::Duration;

use crate::{RequestId, Time, View};

/// The time at which a rule has said that work can go on, and the request that the answer was
/// about.
type Due = (Time, RequestId);

/// Why work that could have started has not.
#[derive(Clone, Debug, Default)]
pub(crate) struct IdleReason {
    /// A rule that held the work back.
    rule: Option<Arc<str>>,
    /// The earliest time at which a rule has said that some of the work can start.
    until: Option<Due>,
}

impl IdleReason {
    pub(crate) fn by(rule: Option<&Arc<str>>) -> Self {
        Self { rule: rule.cloned(), until: None }
    }

    pub(crate) fn until(until: Option<Due>, rule: &Arc<str>) -> Self {
        Self { rule: Some(rule.clone()), until }
    }

    pub(crate) fn into_rule(self) -> Option<Arc<str>> {
        self.rule
    }
}

/// Watches one *spell*: an unbroken period in which the device is idle although there is work.
#[derive(Debug, Default)]
pub(crate) struct IdleWatch {
    /// Why work has not started in the current decision: all the reasons noted so far, merged.
    reason: IdleReason,
    /// The earliest time at which a rule has said that work can start, since the device became
    /// idle. Naming a later time doesn't cancel it, or a policy could put work off for ever. It is
    /// forgotten if the request that it was named for ends.
    due: Option<Due>,
    late_since: Option<Time>,
}

impl IdleWatch {
    pub(crate) fn note(&mut self, reason: IdleReason) {
        self.reason.rule = reason.rule.or(self.reason.rule.take());
        self.reason.until = self.reason.until.into_iter().chain(reason.until).min();
    }

    /// Clears the reasons noted so far for why work has not started, and returns them.
    pub(crate) fn take_reason(&mut self) -> IdleReason {
        std::mem::take(&mut self.reason)
    }

    /// Restores a `reason` from `take_reason`, unless a rule has held back other work since then.
    pub(crate) fn fall_back_on(&mut self, reason: IdleReason) {
        if self.reason.rule.is_none() {
            self.reason = reason;
        }
    }

    /// The earliest time at which a rule has said that the work it holds back can start.
    pub(crate) fn named_time(&self) -> Option<Time> {
        self.reason.until.map(|(time, _)| time)
    }

    pub(crate) fn end_spell(&mut self) {
        (self.due, self.late_since) = (None, None);
    }

    /// Records a decision that has started nothing. If the policy has hung, returns the rule to
    /// blame. `timer` is when the policy is next asked for any reason.
    pub(crate) fn hung_rule(
        &mut self,
        view: &View,
        timer: Option<Time>,
        longest: Duration,
    ) -> Option<&Arc<str>> {
        let due = self.due.take().filter(|&(_, id)| view.job(id).is_some());
        let mut deadline = || *self.late_since.get_or_insert(view.now) + longest;
        let has_hung = match self.reason.until.filter(|&(time, _)| time != Time::NEVER) {
            Some(named) => {
                let is_missed = due.is_some_and(|(time, _)| time <= view.now);
                self.due = Some(due.filter(|_| !is_missed).map_or(named, |due| due.min(named)));
                is_missed && view.now > deadline()
            }
            None => {
                let deadline = deadline();
                timer.is_none_or(|time| time > deadline || time == Time::NEVER)
            }
        };
        self.reason.rule.as_ref().filter(|_| has_hung)
    }
}
