//! Installing a policy, and ejecting one that has offended.

use std::sync::Arc;
use std::time::Duration;

use super::Scheduler;
use super::idleness::{Due, IdleSpell};
use crate::policy::Counsel;
use crate::{Event, Offence, Rules, Time};

/// The least time between two wake-ups that a policy asks for, so that it can't spin the driver.
const FINEST_TIMER: Duration = Duration::from_micros(100);

/// Why work that could have started has not.
#[derive(Clone, Debug, Default)]
pub(super) struct Excuse {
    /// A rule that held it back.
    pub(super) rule: Option<Arc<str>>,
    /// The earliest time at which a rule has said that some of it can start.
    until: Option<Due>,
}

impl Excuse {
    pub(super) fn by(rule: Option<&Arc<str>>) -> Self {
        Self { rule: rule.cloned(), until: None }
    }

    pub(super) fn until(until: Option<Due>, rule: &Arc<str>) -> Self {
        Self { rule: Some(rule.clone()), until }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.rule = other.rule.or(self.rule.take());
        self.until = self.until.into_iter().chain(other.until).min();
    }
}

impl Scheduler {
    /// Replaces the policy. Live requests go on under the new one from their next step.
    pub fn set_policy(&mut self, policy: impl Into<Rules>) {
        self.report_offence();
        self.counsel = Counsel::new(policy.into(), self.settings.explain);
        self.ring.reconsider();
        (self.blocked, self.idle) = (None, IdleSpell::default());
        self.view.deferrals.clear();
        for job in self.view.jobs() {
            self.counsel.observe(&self.view, &Event::Arrived(job));
        }
        for job in self.view.running() {
            self.counsel.observe(&self.view, &Event::Admitted(job));
        }
        // The old policy's reviews mean nothing to the new one, which may want its own.
        for id in self.view.jobs().map(|job| job.id).collect::<Vec<_>>() {
            self.set_review(id, None);
            if !self.view.jobs[id].has_run {
                self.may_start(id);
            }
        }
    }

    pub(super) fn eject_offender(&mut self) {
        if self.counsel.offence().is_some() {
            self.set_policy(Rules::default());
        }
    }

    fn report_offence(&mut self) {
        if let Some(ejection) = self.counsel.offence().cloned() {
            self.tell(Event::Ejected(&ejection));
        }
    }

    /// When the policy wants to be asked again.
    pub(super) fn policy_timer(&self) -> Option<Time> {
        let review = self.reviews.first().map(|&(time, _)| time);
        let time = review.into_iter().chain(self.excuse.until.map(|(time, _)| time)).min()?;
        Some(time.max(self.view.now + FINEST_TIMER))
    }

    /// Holds it against the policy if the device is idle with work, and the policy has hung.
    pub(super) fn judge_idleness(&mut self) {
        let jobs = &self.view.jobs;
        let has_work = jobs.live.len() > jobs.stalled.len();
        if !(has_work && self.view.flights.is_empty() && self.ring.is_settled()) {
            self.idle = IdleSpell::default();
            return;
        }
        let (timer, longest) = (self.policy_timer(), self.settings.longest_idle);
        if self.idle.has_hung(&self.view, self.excuse.until, timer, longest)
            && let Some(rule) = &self.excuse.rule
        {
            self.counsel.accuse(rule, Offence::Idled);
        }
    }
}
