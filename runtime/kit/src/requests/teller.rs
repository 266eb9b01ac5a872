//! Divides one request's life at its tokens, and adds up each period's time by reason.

use std::cmp::Reverse;
use std::time::Duration;

use itertools::Itertools;
use laneway_core::{RequestId, Time, Tokens};
use rustc_hash::FxHashMap;

use super::cause::{Doing, Reason};
use super::line::seconds;
use super::{Line, Other, Part, Period, Story};
use crate::watchers::TraceRow;

const MOST_GAPS: usize = 3;
/// How many other requests a part names.
const MOST_NAMED: usize = 3;

#[derive(Debug)]
pub(super) struct Teller {
    /// How many requests were in the queue when this one arrived.
    queue: Option<usize>,
    doing: Doing,
    /// The wait for the next token.
    open: Account,
    first_token: Option<Account>,
    /// The longest gaps so far, the longest first.
    worst_gaps: Vec<Account>,
    /// The number and the total time of all gaps.
    gaps: (u32, Duration),
}

/// The time spent waiting for one token.
#[derive(Debug)]
struct Account {
    /// How many tokens the request had before.
    generated: Tokens,
    start: Time,
    /// How far the time has been counted.
    end: Time,
    shares: Vec<Share>,
}

/// The time that one reason accounts for.
#[derive(Debug)]
struct Share {
    reason: Reason,
    time: Duration,
    behind: FxHashMap<RequestId, Duration>,
}

impl Teller {
    pub(super) fn new(arrived: Time, queue: Option<usize>) -> Self {
        let (doing, first_token, worst_gaps, gaps) = Default::default();
        let open = Account::new(Tokens::ZERO, arrived);
        Self { queue, doing, open, first_token, worst_gaps, gaps }
    }

    /// Counts the time until `now`, and notes what the request does from then on.
    pub(super) fn enter(&mut self, now: Time, doing: Doing) {
        self.open.count(now, &std::mem::replace(&mut self.doing, doing));
    }

    /// Closes the wait for a token, which has brought the answer to `generated`.
    pub(super) fn token(&mut self, now: Time, generated: Tokens) {
        self.open.count(now, &self.doing);
        let account = std::mem::replace(&mut self.open, Account::new(generated, now));
        if self.first_token.is_none() {
            self.first_token = Some(account);
            return;
        }
        self.gaps = (self.gaps.0 + 1, self.gaps.1 + account.time());
        let place = self.worst_gaps.partition_point(|gap| gap.time() >= account.time());
        self.worst_gaps.insert(place, account);
        self.worst_gaps.truncate(MOST_GAPS);
    }

    /// Closes any wait that the request's ending cuts short.
    pub(super) fn end(&mut self, now: Time) {
        if now > self.open.start {
            self.token(now, self.open.generated);
        }
    }

    /// `start` is when the replay began, and `rows` has each request by the engine's id.
    pub(super) fn story(&self, line: &Line, start: Time, rows: &[TraceRow]) -> Story {
        let (count, total) = self.gaps;
        let notable = 2.0 * seconds(total) / f64::from(count);
        let notable = line.per_token_target.map_or(notable, |target| target.min(notable));
        let is_told =
            |&(place, gap): &(usize, &Account)| place == 0 || seconds(gap.time()) > notable;
        let told = self.worst_gaps.iter().enumerate().filter(is_told).map(|it| it.1).collect_vec();
        let period = |account: &Account| Period {
            token: account.generated.0 + 1,
            came: account.generated.0 < line.output_tokens,
            start: seconds(account.start - start),
            seconds: seconds(account.time()),
            parts: account.shares.iter().map(|share| share.part(line, rows)).collect(),
        };
        Story {
            request: line.clone(),
            queue: self.queue,
            first_token: period(self.first_token.as_ref().unwrap_or(&self.open)),
            other_gaps: count - told.len() as u32,
            other_gaps_seconds: seconds(total - told.iter().map(|gap| gap.time()).sum()),
            worst_gaps: told.into_iter().map(period).collect(),
        }
    }
}

impl Account {
    fn new(generated: Tokens, start: Time) -> Self {
        Self { generated, start, end: start, shares: Vec::new() }
    }

    fn time(&self) -> Duration {
        self.end - self.start
    }

    /// Puts the time that is uncounted at `now` down to `doing`.
    fn count(&mut self, now: Time, Doing { reason, behind }: &Doing) {
        let time = now - std::mem::replace(&mut self.end, now);
        if time.is_zero() {
            return;
        }
        let place = self.shares.iter().position(|share| share.has(reason, behind.is_some()));
        let place = place.unwrap_or_else(|| {
            let (time, behind) = Default::default();
            self.shares.push(Share { reason: reason.clone(), time, behind });
            self.shares.len() - 1
        });
        let share = &mut self.shares[place];
        share.time += time;
        if let Some(other) = *behind {
            *share.behind.entry(other).or_default() += time;
        }
    }
}

impl Share {
    /// Whether time with this reason belongs here. Time that involves another request is kept apart
    /// from time that doesn't, so that the others are named for all of a part or for none of it.
    fn has(&self, reason: &Reason, has_other: bool) -> bool {
        self.reason == *reason && self.behind.is_empty() != has_other
    }

    fn part(&self, line: &Line, rows: &[TraceRow]) -> Part {
        let longest = self.behind.iter().k_smallest_by_key(MOST_NAMED, |it| (Reverse(it.1), it.0));
        let other = |(id, &time): (&RequestId, _)| {
            let row = &rows[id.0 as usize];
            let (tenant, priority) = (row.tenant(), row.priority());
            Other {
                id: row.id,
                seconds: seconds(time),
                prompt_tokens: row.prompt.0,
                tenant,
                priority,
            }
        };
        Part {
            cause: self.reason.cause,
            seconds: seconds(self.time),
            displaced: self.reason.displaced,
            rule: self.reason.rule.as_deref().map(String::from),
            behind_count: self.behind.len(),
            behind_later: self.behind.keys().filter(|id| Some(id.0) > line.engine_id).count(),
            behind: longest.map(other).collect(),
        }
    }
}
