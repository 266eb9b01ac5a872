//! Replays on real machines, and the simulator's predictions of them.
//!
//! Each file in `runs` is an [`Experiment`]. The example `measure` fills in its figures on a real
//! machine, and the tests compare those with what the machine's built-in profile predicts.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs;
use std::path::Path;

use laneway_policies::{LoadError, Target};
use laneway_testkit::capacity::Search;
use laneway_testkit::figures::Figures;
use laneway_testkit::sim::Profile;
use laneway_testkit::trace::{Replay, Trace};
use serde::{Deserialize, Serialize};

/// The result of anything that can fail here.
pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A prediction is the mean over this many seeds of the simulator's jitter.
const SEEDS: u64 = 5;

/// One calibration of a machine, and the replays that were made on it afterwards.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Experiment {
    /// The name of the built-in profile that the calibration became.
    pub profile: String,
    /// The back end's slots.
    pub slots: u32,
    /// The size of its KV pool in tokens, unless it is the default.
    pub kv_tokens: Option<u32>,
    /// The memory for its experts in MiB, if they are not all resident.
    pub expert_memory: Option<u64>,
    /// The seconds that the calibration's longest read takes.
    pub longest_read: f64,
    /// The lines of each policy as it ran, since a preset may change later.
    pub policies: BTreeMap<String, Vec<String>>,
    /// The traffic, none of which the calibration saw.
    pub slices: Vec<Slice>,
}

/// Some rows of a trace, with the targets that define its capacity.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Slice {
    /// The name of the trace's file.
    pub trace: String,
    /// The first row, and the one after the last.
    pub rows: (usize, usize),
    /// The target for a first token, as `--first-token-target` takes it.
    pub first_token_target: String,
    /// The target for every gap.
    pub per_token_target: String,
    /// The share of the requests that attain at capacity.
    pub attainment: f64,
    /// The slice's replays.
    pub runs: Vec<Run>,
}

/// One replay of a slice.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// The policy's name.
    pub policy: String,
    /// The rate, as a share of the capacity that was predicted under the policy `of`.
    pub load: f64,
    /// The policy whose capacity `load` is a share of.
    pub of: String,
    /// What was measured, once the replay has run.
    pub real: Option<Outcome>,
}

/// The figures that are compared. Times are in seconds.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs, reason = "each is named for the figure that it is")]
pub struct Outcome {
    pub rate_scale: f64,
    pub first_token: f64,
    pub first_token_p99: f64,
    pub latency: f64,
    pub latency_p99: f64,
    pub gap: f64,
    pub attainment: f64,
}

impl Outcome {
    /// The mean of some runs at one rate, each of whose requests must have finished.
    pub fn of(rate_scale: f64, runs: &[Figures]) -> Result<Self> {
        if let Some(run) = runs.iter().find(|it| it.finished < it.requests || it.violations > 0) {
            return Err(
                format!("a run failed: {:?} {:?}", run.reasons, run.first_violations).into()
            );
        }
        let mean = |of: fn(&Figures) -> f64| {
            (runs.iter().map(of).sum::<f64>() / runs.len() as f64 * 1e6).round() / 1e6
        };
        Ok(Self {
            rate_scale,
            first_token: mean(|it| it.first_token.mean),
            first_token_p99: mean(|it| it.first_token.p99),
            latency: mean(|it| it.latency.mean),
            latency_p99: mean(|it| it.latency.p99),
            gap: mean(|it| it.gap.mean),
            attainment: mean(|it| it.attainment),
        })
    }
}

impl Experiment {
    /// Reads an experiment's file.
    pub fn open(path: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(path)?)?)
    }

    /// Loads the traffic of `slice` from the folder `traces`.
    pub fn traffic(&self, slice: &Slice, traces: &Path) -> Result<Traffic> {
        let path = traces.join(&slice.trace);
        let trace = Trace::open(&path).map_err(|cause| format!("{}: {cause}", path.display()))?;
        Ok(Traffic {
            trace: trace.slice(slice.rows.0..slice.rows.1),
            policies: self
                .policies
                .iter()
                .map(|(name, it)| (name.clone(), it.join("\n")))
                .collect(),
            targets: [slice.first_token_target.parse()?, slice.per_token_target.parse()?],
            attainment: slice.attainment,
        })
    }
}

/// A slice that is ready to run.
pub struct Traffic {
    trace: Trace,
    policies: BTreeMap<String, String>,
    targets: [Target; 2],
    attainment: f64,
}

impl Traffic {
    /// A replay under the policy of this name, with the slice's targets.
    pub fn replay(&self, policy: &str) -> std::result::Result<Replay<'_>, LoadError> {
        let [first_token, per_token] = self.targets.clone();
        let replay = self.trace.replay(laneway_policies::parse(&self.policies[policy])?);
        Ok(replay.first_token_target(first_token).per_token_target(per_token))
    }

    /// The rate scale of the capacity that `profile` predicts.
    pub fn capacity(&self, profile: &Profile, policy: &str) -> Result<f64> {
        let found =
            Search::new(self.attainment).survey(false).run(profile, || self.replay(policy))?;
        Ok(found.rate_scale.ok_or_else(|| found.warnings.join(" "))?)
    }

    /// What `profile` predicts at this rate.
    pub fn predict(&self, profile: &Profile, policy: &str, rate_scale: f64) -> Result<Outcome> {
        let simulate = |seed| {
            let replay = self.replay(policy)?.rate_scale(rate_scale).seed(seed).judged(false);
            Ok(replay.simulate(profile)?)
        };
        Outcome::of(rate_scale, &(0..SEEDS).map(simulate).collect::<Result<Vec<_>>>()?)
    }

    /// The requests a second at this rate scale.
    pub fn rate(&self, rate_scale: f64) -> f64 {
        self.trace.requests().len() as f64 * rate_scale / self.trace.span().as_secs_f64()
    }
}
