//! The statistics of a run: outcomes, latencies, throughput and the attainment of targets.

mod attainment;
mod histogram;
mod meter;
mod verdict;

use std::collections::BTreeMap;

pub(crate) use attainment::allowed_misses;
use laneway_engine::Report;
pub use meter::Meter;
use serde::Serialize;
pub use verdict::Verdict;

/// How many violations are listed in [`Figures::first_violations`].
pub(crate) const SHOWN: usize = 10;

/// How a run's requests ended, and how long they waited. Times are in seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Figures {
    /// Whether the figures come from the simulator, and so were not measured on hardware.
    pub simulated: bool,
    /// How many requests arrived.
    pub requests: u64,
    /// How many requests were answered in full.
    pub finished: u64,
    /// How many requests were refused. They don't count in any of the times.
    pub refused: u64,
    /// How many requests their callers dropped.
    pub cancelled: u64,
    /// How many requests timed out or failed.
    pub failed: u64,
    /// How often the guard corrected or ejected the policy, or one of the policy's promises was
    /// broken. A simulation also counts every broken invariant.
    pub violations: u64,
    /// How many of the requests that reached the scheduler had a target.
    pub with_targets: u64,
    /// How many of them had none.
    pub without_targets: u64,
    /// How many requests ended having attained their targets, as a [`Verdict`] judges it.
    pub attained: u64,
    /// How many requests missed, and how.
    pub missed: Misses,
    /// The share of the requests that attained, from 0 to 1. Until the run is over, it leaves out
    /// the live requests that may yet attain.
    pub attainment: f64,
    /// The requests that attained, per second of the run.
    pub goodput: f64,
    /// Whether the replay [gave up](crate::trace::Replay::give_up_below). The figures then cover
    /// only the run until that moment.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub gave_up: bool,
    /// The time from a request's arrival to its first token.
    pub first_token: Spread,
    /// The time between two tokens of a stream, excluding time spent parked or preempted.
    pub pause: Spread,
    /// The time between two tokens as the caller sees it, including time spent parked or preempted.
    pub gap: Spread,
    /// The time from a request's arrival to its last token, for requests that finished.
    pub latency: Spread,
    /// Requests and tokens per second.
    pub throughput: Throughput,
    /// The run's length, from the first arrival until the last request ended.
    pub seconds: f64,
    /// The total length of the prompts that got a first token.
    pub prompt_tokens: u64,
    /// How many of those prompt tokens the prefix cache supplied.
    pub cached_tokens: u64,
    /// The total length of all answers.
    pub output_tokens: u64,
    /// How many times a request lost its KV pages.
    pub preemptions: u64,
    /// How many snapshots of recurrent state were taken, or `None` if the model has no such state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshots: Option<u64>,
    /// Figures for each tenant, limited to the first 64 tenants that sent a request.
    pub tenants: BTreeMap<String, TenantFigures>,
    /// The count of each kind of refusal and failure, keyed by the message of its first occurrence.
    pub reasons: BTreeMap<String, u64>,
    /// The first ten violations.
    pub first_violations: Vec<String>,
    /// After a replay, the engine's last report.
    #[serde(skip)]
    pub report: Option<Report>,
}

/// How many requests missed their targets. One request may miss in several ways.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Misses {
    /// The requests that missed in any way.
    pub requests: u64,
    /// Those that waited longer than their target for the first token.
    pub first_token: u64,
    /// Those that had a gap longer than their target.
    pub gap: u64,
    /// Those that were refused, failed, or were cancelled before their first token.
    pub unanswered: u64,
}

/// The distribution of a set of times, in seconds. Percentiles may be up to 0.4% too high. If the
/// set is empty, every field is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Spread {
    /// The number of samples.
    pub count: u64,
    /// The mean.
    pub mean: f64,
    /// The median.
    pub p50: f64,
    /// The 90th percentile.
    pub p90: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The longest time.
    pub max: f64,
}

/// The figures of one tenant's requests, which show whether a policy favours or starves it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TenantFigures {
    /// How many of the tenant's requests have ended.
    pub requests: u64,
    /// The share of those that attained their targets, from 0 to 1.
    pub attainment: f64,
    /// The tenant's requests that attained, per second of the whole run.
    pub goodput: f64,
    /// The time from a request's arrival to its first token.
    pub first_token: Spread,
    /// The total length of the tenant's answers.
    pub output_tokens: u64,
}

/// Rates over the whole run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Throughput {
    /// The requests that finished, per second.
    pub requests_per_second: f64,
    /// Tokens of prompts, cached or not.
    pub prompt_tokens_per_second: f64,
    /// Answer tokens generated per second.
    pub output_tokens_per_second: f64,
}
