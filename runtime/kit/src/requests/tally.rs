//! Adds up where a live request's time goes, from the scheduler's events alone.

use std::time::Duration;

use laneway_core::{Ending, Job, Phase, Time, Tokens, View};

use super::line::seconds;
use super::{Line, Outcome, Run};
use crate::figures::Verdict;
use crate::watchers::TraceRow;

/// What a request is doing. Each has a field in [`Line`].
#[derive(Clone, Copy, Debug)]
enum Activity {
    Queued,
    AwaitingRead,
    Reading,
    AwaitingDecode,
    Decoding,
    Parked,
    Preempted,
    AwaitingCaller,
}

impl Activity {
    const COUNT: usize = Self::AwaitingCaller as usize + 1;

    fn of(job: &Job) -> Self {
        match job.phase {
            Phase::Reading if job.in_flight => Self::Reading,
            Phase::Decoding if job.in_flight => Self::Decoding,
            _ if job.stalled => Self::AwaitingCaller,
            Phase::Reading => Self::AwaitingRead,
            Phase::Decoding => Self::AwaitingDecode,
            Phase::Parked => Self::Parked,
            Phase::Preempted => Self::Preempted,
            _ => Self::Queued,
        }
    }
}

#[derive(Debug)]
pub(super) struct Tally {
    activity: Activity,
    since: Time,
    spent: [Duration; Activity::COUNT],
    /// What the prefix cache had supplied at the first token. A preemption changes the job's own
    /// count.
    cached: Option<Tokens>,
    longest_gap: Option<Duration>,
    verdict: Verdict,
}

impl Tally {
    pub(super) fn new(job: &Job) -> Self {
        let (spent, cached, longest_gap, verdict) = Default::default();
        Self { activity: Activity::Queued, since: job.arrived, spent, cached, longest_gap, verdict }
    }

    /// Counts the time until `now`, and notes what `job` does from then on.
    pub(super) fn update(&mut self, job: &Job, now: Time) {
        self.spent[self.activity as usize] += now - self.since;
        (self.activity, self.since) = (Activity::of(job), now);
    }

    /// Judges the token that `job` has just got.
    pub(super) fn token(&mut self, job: &Job) {
        self.cached.get_or_insert(job.cached);
        self.longest_gap = self.longest_gap.max(job.gap);
        self.verdict.token(job);
    }

    /// The line of `job`, which has just ended.
    pub(super) fn end(
        mut self,
        run: &Run,
        row: &TraceRow,
        job: &Job,
        ending: &Ending,
        view: &View,
    ) -> Line {
        self.update(job, view.now());
        self.verdict.end(job, ending, view.now());
        let line = Line::unserved(run, row, job.arrived, ending);
        let whole = seconds(view.waited(job));
        let spent = |activity: Activity| seconds(self.spent[activity as usize]);
        Line {
            prompt_tokens: job.prompt.0,
            output_tokens: job.generated.0,
            cached_tokens: self.cached.unwrap_or_default().0,
            first_token: job.first_token.map(|time| seconds(time - job.arrived)),
            latency: (line.ending == Outcome::Finished).then_some(whole),
            longest_gap: self.longest_gap.map(seconds),
            seconds: whole,
            queued: spent(Activity::Queued),
            awaiting_read: spent(Activity::AwaitingRead),
            reading: spent(Activity::Reading),
            awaiting_decode: spent(Activity::AwaitingDecode),
            decoding: spent(Activity::Decoding),
            parked: spent(Activity::Parked),
            preempted: spent(Activity::Preempted),
            awaiting_caller: spent(Activity::AwaitingCaller),
            preemptions: job.preemptions,
            first_token_target: job.request.first_token_target.map(seconds),
            per_token_target: job.request.per_token_target.map(seconds),
            late: seconds(self.verdict.first_token_late.max(self.verdict.gap_late)),
            attained: self.verdict.attains(),
            engine_id: Some(job.id.0),
            ..line
        }
    }
}
