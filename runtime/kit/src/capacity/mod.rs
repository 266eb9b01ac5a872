//! Finds the highest rate of traffic at which enough requests attain their targets.
//!
//! ```
//! use std::time::Duration;
//! use laneway_core::Tokens;
//! use laneway_sim::Profile;
//! use laneway_testkit::capacity::Search;
//! use laneway_testkit::trace::Generator;
//!
//! let trace = Generator::new(0).lengths(Tokens(200), Tokens(4)).documents(0.0, Tokens(1)).trace(40);
//! let machine = Profile::parse("version = 1\nseconds.row = 1e-5")?;
//! let capacity = Search::new(0.9).run(&machine, || {
//!     let policy = laneway_policies::load("default")?;
//!     Ok(trace.replay(policy).first_token_target(Duration::from_secs(1)))
//! })?;
//! assert!(capacity.requests_per_second.is_some() && capacity.figures.attainment >= 0.9);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod caveats;
mod plan;
mod plot;
mod probe;

use derive_setters::Setters;
use laneway_policies::LoadError;
use laneway_sim::Profile;
use serde::Serialize;

use self::plan::Plan;
pub use self::plot::Plot;
pub use self::probe::{Extent, Probe};
use crate::figures::Figures;
use crate::trace::{Replay, ReplayError};

/// A search for a machine's capacity under one policy.
///
/// It simulates the trace at a series of rates, each a [`Probe`]. Probes skip the invariants, and
/// give up as soon as too many requests have missed. The rate that is found is then simulated once
/// more, with every invariant checked. The same inputs always give the same probes.
#[derive(Clone, Copy, Debug, Setters)]
#[must_use]
pub struct Search {
    #[setters(skip)]
    attainment: f64,
    /// Sets whether to probe around the rate that is found, as a search does by default. That fills
    /// in the [`Plot`], and looks for a higher rate that attains beyond one that doesn't. A long
    /// trace gets few such probes, or none.
    survey: bool,
}

/// What a [`Search`] found.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Capacity {
    /// The share of the requests that had to attain.
    pub wanted_attainment: f64,
    /// Whether there is a highest rate that attains.
    pub outcome: Outcome,
    /// The highest rate that attains: the trace's requests, divided by the time over which they
    /// arrive. `None` unless the outcome is [`Outcome::Found`].
    pub requests_per_second: Option<f64>,
    /// The [rate scale](Replay::rate_scale) that gives that rate.
    pub rate_scale: Option<f64>,
    /// Why no rate was found, or else any reasons to doubt the rate.
    pub warnings: Vec<String>,
    /// The figures of the judged run at the highest rate that attained. If none did, they are those
    /// of the probe at the lowest rate.
    pub figures: Figures,
    /// Every probe, from the lowest rate to the highest.
    pub probes: Vec<Probe>,
}

/// Whether a search found a highest rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// One rate attains, and a rate at most 1% higher doesn't.
    Found,
    /// Too many requests miss even on a machine that is otherwise idle.
    NoRateAttains,
    /// The trace attains even if all of it arrives within a millisecond.
    EveryRateAttains,
}

/// Why a search could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SearchError {
    /// The attainment that was asked for is not a share.
    #[error("the attainment is {0:?}: it must be above 0, and at most 1")]
    Attainment(f64),
    /// Neither the trace nor the replay gives any request a target.
    #[error("no request has a target, so there is nothing to attain")]
    NoTargets,
    /// The trace has no rate to scale.
    #[error("the trace's requests all arrive at one time, so it has no rate to scale")]
    NoSpan,
    /// The judged run missed where the probe at the same rate scale had attained.
    #[error(
        "two runs at a rate scale of {0} gave different results: a rule must not depend on the \
         real time, on unseeded random numbers or on an earlier run"
    )]
    Unrepeatable(f64),
    /// The policy could not be built.
    #[error(transparent)]
    Policy(#[from] LoadError),
    /// A simulation failed.
    #[error(transparent)]
    Replay(#[from] ReplayError),
}

impl Search {
    /// A search for the highest rate at which at least this share of the requests attain, such as
    /// 0.99.
    pub fn new(attainment: f64) -> Self {
        Self { attainment, survey: true }
    }

    /// Runs the search on the machine that `profile` describes.
    ///
    /// Rules have state, so `replay` is called for each run. It must give the same trace, policy
    /// and targets each time. The search sets the rate scale.
    pub fn run<'a>(
        &self,
        profile: &Profile,
        mut replay: impl FnMut() -> Result<Replay<'a>, LoadError>,
    ) -> Result<Capacity, SearchError> {
        let wanted = self.attainment;
        if !(wanted > 0.0 && wanted <= 1.0) {
            return Err(SearchError::Attainment(wanted));
        }
        let sample = replay()?;
        let trace = sample.trace();
        if !sample.has_targets() {
            return Err(SearchError::NoTargets);
        }
        if trace.span().is_zero() {
            return Err(SearchError::NoSpan);
        }

        let plan = Plan::new(trace.requests().len(), trace.span(), self.survey);
        let (mut probes, mut figures) = (Vec::<Probe>::new(), Figures::default());
        while let Some(next) = plan.next(&probes) {
            let (probe, its_figures) = Probe::run(replay()?, profile, next, wanted)?;
            let at = probes.partition_point(|it| it.rate_scale < probe.rate_scale);
            probes.insert(at, probe);
            if at == 0 {
                figures = its_figures;
            }
        }

        let best = probes.iter().rposition(|probe| probe.attains);
        if let Some(scale) = best.map(|at| probes[at].rate_scale) {
            let judged = replay()?.rate_scale(scale).judged(true).give_up_below(0.0);
            figures = judged.simulate(profile)?;
            if figures.attainment < wanted {
                return Err(SearchError::Unrepeatable(scale));
            }
        }
        let (outcome, found, warnings) = match best {
            None => {
                (Outcome::NoRateAttains, None, vec![caveats::no_rate(trace, &probes[0], &figures)])
            }
            Some(at) if at + 1 == probes.len() => {
                (Outcome::EveryRateAttains, None, vec![caveats::every_rate(&figures)])
            }
            Some(at) => {
                (Outcome::Found, Some(&probes[at]), caveats::doubts(&probes, at, &figures, wanted))
            }
        };
        Ok(Capacity {
            wanted_attainment: wanted,
            outcome,
            requests_per_second: found.map(|probe| probe.requests_per_second),
            rate_scale: found.map(|probe| probe.rate_scale),
            warnings,
            figures,
            probes,
        })
    }
}

/// Rounds `number` to this many significant digits.
fn rounded(number: f64, digits: usize) -> f64 {
    format!("{number:.*e}", digits - 1).parse().unwrap_or(number)
}
