//! Requests in the order that a policy's keys give them.

use std::cmp::Ordering;
use std::sync::Arc;

use super::Counsel;
use crate::{Advice, Job, Offence, Purpose, Question, RequestId, View};

/// Sorts after every key.
const NO_OPINION: u64 = u64::MAX;

/// Most decisions want only the first one or two of a long queue. Finding them is quicker than
/// sorting it.
const SCANS: usize = 2;

/// Each rule is asked about this many requests in a row, while they are in the processor's cache.
const BLOCK: usize = 64;

/// Yields requests, the best first.
pub(crate) struct Ranking {
    /// Each request that is still to come, and its row of `keys`.
    left: Vec<(RequestId, usize)>,
    keys: Vec<u64>,
    columns: usize,
    purpose: Purpose,
    taken: usize,
}

impl Counsel {
    pub(crate) fn rank<'a>(
        &self,
        view: &View,
        mut jobs: impl Iterator<Item = &'a Job>,
        purpose: Purpose,
    ) -> Ranking {
        let (columns, expected) = (self.columns, jobs.size_hint().0);
        let mut left = Vec::with_capacity(expected);
        let mut keys = Vec::with_capacity(expected * columns);
        let mut block = Vec::with_capacity(expected.min(BLOCK));
        loop {
            block.clear();
            block.extend(jobs.by_ref().take(BLOCK));
            if block.is_empty() {
                return Ranking { left, keys, columns, purpose, taken: 0 };
            }
            let first = keys.len();
            keys.resize(first + block.len() * columns, NO_OPINION);
            left.extend(block.iter().enumerate().map(|(at, job)| (job.id, first + at * columns)));
            self.visit_each(Question::Rank, view, &block, |rule, at| {
                let job = block[at];
                let key = self.call(rule, |policy| policy.rank(view, job, purpose));
                let Some(key) = key else { return false };
                self.record(rule, Some(job), || Advice::Rank(purpose, key));
                if key.is_nan() {
                    self.accuse(&rule.name, Offence::Malformed("rank gave a key that is NaN"));
                }
                keys[first + at * columns + rule.column] = sortable(key);
                true
            });
        }
    }

    /// The rule whose key has `job` served before `other`, unless they tie or `other` is first.
    pub(crate) fn prefers(&self, view: &View, job: &Job, other: &Job) -> Option<&Arc<str>> {
        let ranking = self.rank(view, [job, other].into_iter(), Purpose::Serve);
        let (keys, others) = ranking.keys.split_at(self.columns);
        let column = keys.iter().zip(others).position(|(key, other)| key != other)?;
        (keys[column] < others[column]).then(|| self.ranker(column))?
    }
}

/// An integer that sorts as `key` does, with both zeros equal.
fn sortable(key: f64) -> u64 {
    let bits = (key + 0.0).to_bits();
    if bits >> 63 == 1 { !bits } else { bits ^ (1 << 63) }
}

impl Iterator for Ranking {
    type Item = RequestId;

    fn next(&mut self) -> Option<RequestId> {
        let Self { left, keys, columns, purpose, taken } = self;
        let order = |one: &(RequestId, usize), other: &(RequestId, usize)| -> Ordering {
            let by_keys = keys[one.1..][..*columns].cmp(&keys[other.1..][..*columns]);
            by_keys.then_with(|| match purpose {
                Purpose::Serve => one.0.cmp(&other.0),
                Purpose::Evict => other.0.cmp(&one.0),
            })
        };
        *taken += 1;
        if *taken <= SCANS {
            let (best, _) = left.iter().enumerate().min_by(|one, other| order(one.1, other.1))?;
            return Some(left.swap_remove(best).0);
        }
        if *taken == SCANS + 1 {
            left.sort_unstable_by(|one, other| order(other, one));
        }
        left.pop().map(|(id, _)| id)
    }
}
