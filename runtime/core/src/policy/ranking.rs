//! Sorting requests by the keys that a policy's rules give them.

use std::sync::Arc;

use super::compose::Rule;
use super::{Evaluator, Term};
use crate::{Advice, Job, Offence, Purpose, Question, RequestId, View};

/// The key of a rule that has no opinion. It sorts after every real key.
pub(super) const NO_OPINION: u64 = u64::MAX;

/// Each rule is asked about this many requests in a row. With more, the processor's prefetcher
/// can't fetch the next block of a long queue while the current block is ranked.
const BLOCK: usize = 8;

impl Evaluator {
    /// Sorts `jobs`, so that the request to serve or evict first comes first, and returns their
    /// ids.
    pub(crate) fn rank<'a>(
        &self,
        view: &View,
        jobs: impl Iterator<Item = &'a Job>,
        purpose: Purpose,
    ) -> std::vec::IntoIter<RequestId> {
        let (jobs, mut keys): (Vec<_>, _) = (jobs.collect(), Vec::new());
        self.fill(view, &jobs, purpose, &mut keys);
        let mut rows: Vec<_> = keys.chunks(self.width()).zip(jobs).collect();
        rows.sort_unstable_by_key(|&(keys, _)| keys);
        rows.into_iter().map(|(_, job)| job.id).collect::<Vec<_>>().into_iter()
    }

    /// The first `count` of `jobs` to be served. Only their keys are kept, so a long queue costs
    /// one pass and little memory.
    pub(crate) fn first<'a>(
        &self,
        view: &View,
        mut jobs: impl Iterator<Item = &'a Job>,
        count: usize,
    ) -> impl Iterator<Item = RequestId> {
        let mut best: Vec<(Vec<u64>, RequestId)> = Vec::new();
        let (mut block, mut keys) = (Vec::with_capacity(BLOCK), Vec::new());
        loop {
            block.clear();
            block.extend(jobs.by_ref().take(BLOCK));
            if block.is_empty() {
                return best.into_iter().map(|(_, id)| id);
            }
            self.fill(view, &block, Purpose::Serve, &mut keys);
            for (keys, job) in keys.chunks(self.width()).zip(&block) {
                if best.get(count - 1).is_none_or(|(last, _)| keys < last) {
                    let at = best.partition_point(|(other, _)| other[..] < *keys);
                    best.insert(at, (keys.to_vec(), job.id));
                    best.truncate(count);
                }
            }
        }
    }

    /// The rule whose key puts `job` before `other`. `None` if no rule tells them apart, or if
    /// `other` is first.
    pub(crate) fn prefers(&self, view: &View, job: &Job, other: &Job) -> Option<&Arc<str>> {
        let mut both = Vec::new();
        self.fill(view, &[job, other], Purpose::Serve, &mut both);
        let (keys, others) = both.split_at(self.width());
        let column = keys.iter().zip(others).position(|(key, other)| key != other)?;
        (keys[column] < others[column]).then(|| self.ranker(column))?
    }

    /// How many keys a request has: one for each rule that ranks, and a last one for its order of
    /// arrival.
    fn width(&self) -> usize {
        self.columns + 1
    }

    /// Replaces `keys` with the keys of each of `jobs`, one request after another.
    fn fill(&self, view: &View, jobs: &[&Job], purpose: Purpose, keys: &mut Vec<u64>) {
        let width = self.width();
        keys.clear();
        keys.resize(jobs.len() * width, NO_OPINION);
        for (row, job) in keys.chunks_mut(width).zip(jobs) {
            row[self.columns] = if purpose == Purpose::Serve { job.id.0 } else { !job.id.0 };
        }
        self.visit_each(
            Question::Rank,
            view,
            jobs,
            #[inline(always)]
            |rule, at| {
                let job = jobs[at];
                let Some(key) = self.call(rule, |policy| policy.rank(view, job, purpose)) else {
                    return false;
                };
                self.record(rule, Some(job), || Advice::Rank(purpose, key));
                keys[at * width + rule.column] = self.checked_key(rule, key);
                true
            },
        );
    }

    /// The sortable form of a `key` that `rule` gave. NaN is an offence.
    #[inline]
    pub(super) fn checked_key(&self, rule: &Rule, key: f64) -> u64 {
        if key.is_nan() {
            self.accuse(&rule.name, Offence::Malformed("rank gave a key that is NaN"));
        }
        sortable(key)
    }
}

/// An integer that sorts as `key` does, with 0.0 and -0.0 equal.
pub(super) fn sortable(key: f64) -> u64 {
    Term::of_real(key + 0.0).0
}
