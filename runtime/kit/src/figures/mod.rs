//! What a run came to, in numbers.

mod histogram;
mod meter;
mod tenants;

use std::collections::BTreeMap;

use laneway_engine::Report;
pub use meter::Meter;
use serde::Serialize;
pub use tenants::TenantFigures;

/// How many violations are spelled out.
pub(crate) const SHOWN: usize = 10;

/// How a run's requests ended, and how long they waited. Times are in seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Figures {
    /// Whether they come from the simulator, and so were not measured.
    pub simulated: bool,
    /// How many requests came.
    pub requests: u64,
    /// How many were answered in full.
    pub finished: u64,
    /// How many were turned away. They have no part in any of the times.
    pub refused: u64,
    /// How many their callers dropped.
    pub cancelled: u64,
    /// How many timed out or met a fault.
    pub failed: u64,
    /// How often the guard had to step in, or one of the policy's promises was broken. A simulation
    /// also counts every broken invariant.
    pub violations: u64,
    /// From a request's arrival to its first token.
    pub first_token: Spread,
    /// From each token of a stream to its next, without the time that it was parked or preempted.
    pub pause: Spread,
    /// From each token of a stream to its next as its caller sees it, with that time included.
    pub gap: Spread,
    /// From a request's arrival to its last token, for those that finished.
    pub latency: Spread,
    /// What was done per second.
    pub throughput: Throughput,
    /// From the first arrival to the last ending.
    pub seconds: f64,
    /// The length of all the prompts that got a first token.
    pub prompt_tokens: u64,
    /// How much of that the prefix cache supplied.
    pub cached_tokens: u64,
    /// The length of all the answers.
    pub output_tokens: u64,
    /// How often a request lost its pages.
    pub preemptions: u64,
    /// How each tenant fared: the first 64 that got a token.
    pub tenants: BTreeMap<String, TenantFigures>,
    /// For each kind of refusal and failure, the first one's message and how many there were.
    pub reasons: BTreeMap<String, u64>,
    /// The first ten violations.
    pub first_violations: Vec<String>,
    /// After a replay, the engine's last report.
    #[serde(skip)]
    pub report: Option<Report>,
}

/// How some times are spread. Percentiles are at most 0.4% high. With no times, all is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Spread {
    /// How many times there are.
    pub count: u64,
    /// Their mean.
    pub mean: f64,
    /// Their median.
    pub p50: f64,
    /// Their 90th percentile.
    pub p90: f64,
    /// Their 99th percentile.
    pub p99: f64,
    /// The longest.
    pub max: f64,
}

/// Rates over the whole run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Throughput {
    /// Requests that finished.
    pub requests_per_second: f64,
    /// Tokens of prompts, cached or not.
    pub prompt_tokens_per_second: f64,
    /// Tokens of answers.
    pub output_tokens_per_second: f64,
}
