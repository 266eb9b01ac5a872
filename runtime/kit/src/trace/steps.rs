//! The part of a recording that a profile can be fitted to: what the back end declares, and the
//! times of some of its steps.

use fastrand::Rng;
use laneway_core::{Event, Lane, View, Work};
use laneway_sim::{Measurements, Profile, Stopwatch, Timing};
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// The keys that a request's line has for this.
pub(super) const KEYS: [&str; 2] = ["machine", "steps"];

/// The first lines each have up to `MANY` steps of each lane, so that a short recording has enough
/// for a fit. Later ones have `FEW`, so that a long recording grows only with its requests.
const FIRST_LINES: u64 = 32;
const MANY: usize = 32;
const FEW: usize = 3;

/// Samples an engine's steps for its recording.
pub(super) struct StepSampler {
    stopwatch: Stopwatch,
    /// The declared profile, from the first event until a line has taken it.
    machine: Option<Profile>,
    has_begun: bool,
    /// For each lane, how many steps have ended since the last line, and a random sample of them.
    lanes: [(usize, Vec<Timing>); 2],
    lines: u64,
    rng: Rng,
}

impl Default for StepSampler {
    fn default() -> Self {
        let (stopwatch, machine, has_begun, lanes, lines) = Default::default();
        Self { stopwatch, machine, has_begun, lanes, lines, rng: Rng::with_seed(0) }
    }
}

impl StepSampler {
    pub(super) fn hear(&mut self, view: &View, event: &Event<'_>) {
        // No step has run yet, so the scheduler's predictions are still the back end's own.
        if !std::mem::replace(&mut self.has_begun, true) {
            let predict = |work: &Work| view.predict(Lane::Read, work);
            self.machine = Profile::declared("", view.capabilities(), &predict, None).ok();
        }
        let Some(timing) = self.stopwatch.hear(view, event) else { return };
        let (seen, sample) = &mut self.lanes[timing.lane() as usize];
        *seen += 1;
        if sample.len() < if self.lines < FIRST_LINES { MANY } else { FEW } {
            sample.push(timing);
        } else if let Some(kept) = sample.get_mut(self.rng.usize(..*seen)) {
            *kept = timing;
        }
    }

    /// Adds to a request's `line` the steps that were sampled since the last line.
    pub(super) fn add_to(&mut self, line: &mut Value) {
        if let Some(machine) = self.machine.take() {
            line["machine"] = json!(machine);
        }
        let steps = std::mem::take(&mut self.lanes).map(|(_, sample)| sample).concat();
        if !steps.is_empty() {
            line["steps"] = json!(steps);
            self.lines += 1;
        }
    }
}

/// The machine and the steps that a recording's lines hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct RecordedSteps {
    machine: Option<Profile>,
    timings: Vec<Timing>,
}

impl RecordedSteps {
    /// Takes what a request's `line` has.
    pub(super) fn read(&mut self, line: &Map<String, Value>) -> Result<(), String> {
        if let Some(machine) = line.get("machine") {
            let damaged = |cause| format!("its machine is not a profile: {cause}");
            self.machine = Some(Profile::deserialize(machine).map_err(damaged)?);
        }
        if let Some(steps) = line.get("steps") {
            let damaged = |cause| format!("its steps are not as a recorder writes them: {cause}");
            self.timings.extend(Vec::<Timing>::deserialize(steps).map_err(damaged)?);
        }
        Ok(())
    }

    pub(super) fn measurements(&self) -> Option<Measurements> {
        Some(Measurements::new(self.machine.clone()?, self.timings.clone()))
    }
}
