//! One unjudged simulation of a search, at one rate.

use laneway_sim::Profile;
use serde::Serialize;

use super::plan::Next;
use crate::figures::{Figures, Misses};
use crate::trace::{Replay, ReplayError};

/// About how many tokens of a prompt take as long to simulate as one token of an answer.
const PROMPT_TOKENS_PER_UNIT: u64 = 32;

/// The result of simulating the trace at one rate.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Probe {
    /// How many times as fast as in the trace the requests arrived.
    pub rate_scale: f64,
    /// The rate at which they arrived.
    pub requests_per_second: f64,
    /// Whether enough of the trace's requests attained.
    pub attains: bool,
    /// How much of the trace was simulated.
    pub extent: Extent,
    /// The share that attained. If the probe gave up, it is a share of the requests that had
    /// attained or missed by then. It is `None` if the queue overflowed.
    pub attainment: Option<f64>,
    /// How many requests had attained when the probe ended.
    pub attained: u64,
    /// How many had missed, and how.
    pub missed: Misses,
    /// The violations that the guard and the policy's promises found.
    pub violations: u64,
    /// What the probe cost to simulate, in tokens of answers. Processor time would make a search
    /// differ from run to run.
    #[serde(skip)]
    pub(super) work: u64,
}

/// How much of the trace a probe simulated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Extent {
    /// Every request ended.
    Whole,
    /// The probe stopped once too many requests had missed.
    GaveUp,
    /// The queue grew past what a replay keeps, which counts as not attaining.
    Overflowed,
}

impl Probe {
    /// Simulates `replay` as `next` says. The figures are empty if the queue overflowed.
    pub(super) fn run(
        replay: Replay<'_>,
        profile: &Profile,
        next: Next,
        wanted: f64,
    ) -> Result<(Self, Figures), ReplayError> {
        let (trace, rate_scale) = (replay.trace(), next.rate_scale);
        let replay = replay.rate_scale(rate_scale).judged(false);
        let replay = replay.give_up_below(if next.is_whole { 0.0 } else { wanted });
        let (extent, figures) = match replay.simulate(profile) {
            Ok(figures) if figures.gave_up => (Extent::GaveUp, figures),
            Ok(figures) => (Extent::Whole, figures),
            Err(ReplayError::Backlog(_)) => (Extent::Overflowed, Figures::default()),
            Err(error) => return Err(error),
        };
        let own_rate = trace.requests().len() as f64 / trace.span().as_secs_f64();
        let probe = Self {
            rate_scale,
            requests_per_second: own_rate * rate_scale,
            attains: extent == Extent::Whole && figures.attainment >= wanted,
            extent,
            attainment: (extent != Extent::Overflowed).then_some(figures.attainment),
            attained: figures.attained,
            missed: figures.missed,
            violations: figures.violations,
            work: figures.output_tokens + figures.prompt_tokens / PROMPT_TOKENS_PER_UNIT,
        };
        Ok((probe, figures))
    }
}

#[cfg(test)]
impl Probe {
    /// A whole probe of a trace of one request a second, in a search for 99%.
    pub(super) fn made_up(rate: f64, attainment: f64) -> Self {
        Self {
            rate_scale: rate,
            requests_per_second: rate,
            attains: attainment >= 0.99,
            extent: Extent::Whole,
            attainment: Some(attainment),
            attained: 0,
            missed: Misses::default(),
            violations: 0,
            work: 0,
        }
    }
}
