//! Fits a profile's times to measured steps.

mod alone;
mod least_squares;
mod seconds;
mod shapes;
mod sharing;
mod skew;

use laneway_core::{Capabilities, Lane, Supply, Work};
use laneway_offload::Schedule;
use serde::{Deserialize, Serialize};

use self::alone::Alone;
pub(super) use self::least_squares::rounded;
use self::seconds::Sample;
use self::sharing::Encounter;
use super::costs::Seconds;
use super::file::{Beside, File};
use super::{Profile, ProfileError};
use crate::jitter::Jitter;
use crate::speeds::{Speeds, bulk};
use crate::timing::Timing;

/// The fewest steps that a profile, or one lane's costs, are fitted to.
const FEWEST_STEPS: usize = 8;

/// What a back end declared about itself, and the times that its steps took.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Measurements {
    declared: Profile,
    timings: Vec<Timing>,
}

impl Measurements {
    /// The `timings` of steps on the machine that [`Profile::declared`] describes.
    pub fn new(declared: Profile, timings: Vec<Timing>) -> Self {
        Self { declared, timings }
    }

    /// How many steps were timed.
    pub fn steps(&self) -> usize {
        self.timings.len()
    }

    /// The profile whose steps take the times that were measured. Steps of shapes that never ran
    /// are in the proportions that the back end declared, and its declared costs become what the
    /// simulated scheduler is told.
    pub fn fit(&self, about: &str) -> Result<Profile, ProfileError> {
        let (declared, capabilities) = (&self.declared.0, self.declared.capabilities());
        let possible = self.timings.iter().filter(|it| is_possible(it, &capabilities));
        let timings = Vec::from_iter(possible.copied());
        if timings.len() < FEWEST_STEPS {
            let cause =
                format!("{} steps were timed, and a fit needs {FEWEST_STEPS}", timings.len());
            return Err(ProfileError::Unmeasured(cause));
        }
        let estimate = declared.estimate.as_ref().unwrap_or(&declared.seconds);
        let mut file = File { about: about.to_owned(), ..declared.clone() };
        if let Some((table, experts)) = file.experts.as_mut().zip(self.declared.experts()) {
            table.skew = rounded(skew::fit(experts, &timings));
        }
        Alone::new(&timings, estimate, &capabilities).fit(&mut file);
        (file.estimate, file.beside, file.sharing) =
            (Some(estimate.clone()), Beside::default(), None);

        let speeds = Profile(file.clone()).speeds();
        let size = file.experts.map_or(0, |it| it.size);
        let steps = timings.iter().filter(|it| it.work.supply == Supply::Streamed);
        let steps = steps.map(|it| encounter(it, &speeds, size, &capabilities));
        let (alone, shared): (Vec<_>, Vec<_>) = steps.partition(|it| it.shared == 0.0);
        file.sharing = sharing::fit(&shared);
        let slowdown = |it: &Encounter| {
            file.sharing.as_ref().map_or(1.0, |all| all.slowdown(it.lane, it.read, it.decode))
        };
        file.jitter =
            Jitter { alone: deviation(&alone, |_| 1.0), beside: deviation(&shared, slowdown) };
        Profile::of(file).map_err(|cause| ProfileError::Unmeasured(cause.to_string()))
    }
}

/// Fits a table of costs to what `predict` says of the steps that a machine can run.
pub(super) fn imitate(capabilities: &Capabilities, predict: &dyn Fn(&Work) -> f64) -> Seconds {
    let shapes = [Lane::Read, Lane::Decode].map(|lane| shapes::of(lane, capabilities));
    let sample =
        |work| Sample { work, seconds: predict(&work).max(1e-9), uploads: 0.0, weight: 1.0 };
    let samples = Vec::from_iter(shapes.into_iter().flatten().map(sample));
    let encoded = capabilities.encoder.as_ref().map(|encoder| {
        let tile = encoder.work(encoder.rows);
        let cost = tile.cost(tile.whole()).max(1);
        rounded(predict(&Work::encoding(cost)) / cost as f64)
    });
    Seconds { encoded, ..seconds::fit(Lane::Read, &samples, capabilities.lanes).0 }
}

/// Whether `device` could have run the step. A damaged recording may list steps that it couldn't.
fn is_possible(timing: &Timing, device: &Capabilities) -> bool {
    let Timing { work, other, .. } = timing;
    let tallest = device.max_rows.max(device.decode_rows());
    let fits = |it: &Work| it.rows <= tallest && it.layers <= device.layers();
    let has_work = work.encoded > 0 || work.layers.min(work.rows.0) > 0;
    fits(work) && fits(other) && has_work && !timing.took.is_zero()
}

/// How much a step counts in a fit. A chunk that is read a layer at a time is many steps, which
/// together count as one.
fn weight(timing: &Timing, device: &Capabilities) -> f64 {
    (f64::from(timing.work.layers.max(1)) / f64::from(device.layers())).min(1.0)
}

/// Compares a step's time with what it would take alone, if an expert has `size` bytes.
fn encounter(timing: &Timing, speeds: &Speeds, size: u64, device: &Capabilities) -> Encounter {
    let (lane, own) = (timing.lane, speeds.of(timing.lane));
    let compute = own.compute.predict(&timing.work).as_secs_f64();
    let link = f64::from(timing.uploads) * size as f64 / own.link;
    let (read, decode) = match lane {
        Lane::Read => (&timing.work, &timing.other),
        Lane::Decode => (&timing.other, &timing.work),
    };
    let bulk = |lane, work| bulk(lane, work, &*speeds.read.compute, device.layers());
    Encounter {
        lane,
        read: bulk(Lane::Read, read),
        decode: bulk(Lane::Decode, decode),
        alone: own.overlap().layer(Schedule::Routed, compute, link).max(1e-9),
        took: timing.took.as_secs_f64(),
        // Two steps in flight are on the same stage for only some of the time.
        shared: timing.shared.as_secs_f64() / device.stages.len() as f64,
        weight: weight(timing, device),
    }
}

/// The standard deviation of the steps' relative errors, leaving out the largest, which are stalls
/// of the host and not jitter.
fn deviation(steps: &[Encounter], slowdown: impl Fn(&Encounter) -> f64) -> f64 {
    let errors = steps.iter().map(|it| (it.error(slowdown(it)), it.weight));
    let usual = errors.filter(|(error, _)| error.abs() < 0.5);
    let (squares, weights) = usual.fold((0.0, 0.0), |(squares, weights), (error, weight)| {
        (squares + weight * error * error, weights + weight)
    });
    if weights > 0.0 { ((squares / weights).sqrt() * 1e3).round() / 1e3 } else { 0.0 }
}
