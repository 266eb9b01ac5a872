//! Counts the requests that attain their targets and those that miss them.
//!
//! A miss is counted as soon as it is certain, which may be long before the request ends. That lets
//! a replay stop early when too many have missed.

use std::collections::BTreeSet;

use futures::channel::oneshot;
use laneway_core::{Ending, Job, RequestId, Time, View};
use rustc_hash::FxHashMap;

use super::{Misses, Verdict};

#[derive(Debug, Default)]
pub(super) struct Attainment {
    attained: u64,
    missed: Misses,
    /// The live requests that have already missed a target.
    late: FxHashMap<RequestId, Verdict>,
    /// When each first token that is still awaited becomes late.
    due: BTreeSet<(Time, RequestId)>,
    /// The sender is dropped once more than this many requests have missed.
    alarm: Option<(u64, oneshot::Sender<()>)>,
}

impl Attainment {
    /// How many requests have attained, and how many have missed.
    pub(super) fn counts(&self) -> (u64, Misses) {
        (self.attained, self.missed)
    }

    /// Returns a future that resolves once more than `allowed` requests have missed.
    pub(super) fn alarm(&mut self, allowed: u64) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.alarm = Some((allowed, sender));
        receiver
    }

    pub(super) fn arrive(&mut self, job: &Job) {
        self.due.extend(due(job));
    }

    /// Judges the token that `job` has just got.
    #[inline]
    pub(super) fn token(&mut self, job: &Job) {
        if job.gap.is_none() {
            self.forget_due(job);
        }
        let mut verdict = Verdict::default();
        verdict.token(job);
        if !verdict.attains() {
            self.judge(job.id, |verdict| verdict.token(job));
        }
    }

    /// Counts the requests whose first tokens have become overdue.
    pub(super) fn pass_time(&mut self, view: &View) {
        while let Some(&(_, id)) = self.due.first().filter(|(time, _)| *time < view.now()) {
            self.due.pop_first();
            if let Some(job) = view.job(id) {
                self.judge(id, |verdict| verdict.wait_so_far(job, view.now()));
            }
        }
    }

    /// Judges a request that has ended, and returns whether it attained.
    pub(super) fn end(&mut self, job: &Job, ending: &Ending, now: Time) -> bool {
        self.forget_due(job);
        self.judge(job.id, |verdict| verdict.end(job, ending, now));
        let attains = self.late.remove(&job.id).is_none();
        self.attained += u64::from(attains);
        attains
    }

    /// Counts a request that was refused before it reached the scheduler.
    pub(super) fn turn_away(&mut self) {
        self.count(Verdict::default(), Verdict::REFUSED);
    }

    fn forget_due(&mut self, job: &Job) {
        if let Some(key) = due(job) {
            self.due.remove(&key);
        }
    }

    fn judge(&mut self, id: RequestId, change: impl FnOnce(&mut Verdict)) {
        let before = self.late.get(&id).copied().unwrap_or_default();
        let mut after = before;
        change(&mut after);
        if after != before {
            self.late.insert(id, after);
            self.count(before, after);
        }
    }

    /// Counts the ways in which a request misses `after` and didn't miss `before`.
    fn count(&mut self, before: Verdict, after: Verdict) {
        let new = |misses: fn(Verdict) -> bool| u64::from(misses(after) && !misses(before));
        self.missed.requests += new(|it| !it.attains());
        self.missed.first_token += new(|it| !it.first_token_late.is_zero());
        self.missed.gap += new(|it| !it.gap_late.is_zero());
        self.missed.unanswered += new(|it| it.unanswered);
        self.alarm.take_if(|(allowed, _)| self.missed.requests > *allowed);
    }
}

fn due(job: &Job) -> Option<(Time, RequestId)> {
    Some((job.arrived + job.request.first_token_target?, job.id))
}

/// The share of `requests` that `attained` is. It is 1 if there are none, since none has missed.
pub(crate) fn share(attained: u64, requests: u64) -> f64 {
    if requests == 0 { 1.0 } else { attained as f64 / requests as f64 }
}

/// The most of `requests` that may miss if the share that attains is to be at least `wanted`.
pub(crate) fn allowed_misses(requests: u64, wanted: f64) -> u64 {
    // The product may be rounded either way, so try its neighbours with the very division that
    // the figures use.
    let near = ((1.0 - wanted) * requests as f64) as u64;
    let candidates = (0..=near.saturating_add(1).min(requests)).rev();
    candidates.take(3).find(|missed| share(requests - missed, requests) >= wanted).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_more_miss_than_is_allowed_falls_short() {
        for wanted in [0.01, 0.5, 0.7, 0.9, 0.95, 0.99, 0.999, 1.0] {
            for requests in 1..3000 {
                let allowed = allowed_misses(requests, wanted);
                assert!(share(requests - allowed, requests) >= wanted);
                assert!(share(requests - allowed - 1, requests) < wanted);
            }
        }
    }
}
