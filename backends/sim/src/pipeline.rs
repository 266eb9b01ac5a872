//! When each step is on each stage.
//!
//! A stage runs one step of each lane at a time, in the order of their launches. So the whole course
//! of a step is known when it is launched, unless an allocation stalls it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use laneway_core::{Lane, Step, StepId, Time};

#[derive(Debug)]
pub(crate) struct Pipeline {
    /// For each stage and lane, when its latest step is on it.
    stays: Vec<[Range<Time>; 2]>,
    /// The steps in flight, each with the time of its fence.
    flights: Vec<(Arc<Step>, Time)>,
    stalled_until: Time,
}

impl Pipeline {
    pub(crate) fn new(stages: usize) -> Self {
        let stays = vec![Default::default(); stages];
        Self { stays, flights: Vec::new(), stalled_until: Time::ZERO }
    }

    pub(crate) fn in_flight(&self) -> impl Iterator<Item = &Step> + Clone {
        self.flights.iter().map(|(step, _)| &**step)
    }

    pub(crate) fn due(&self, id: StepId) -> Option<Time> {
        self.flights.iter().find(|(step, _)| step.id == id).map(|&(_, due)| due)
    }

    /// Puts a step that is `ready` on a stage, and returns when it leaves. `takes` is told when
    /// the step gets there, and whether the other lane is on the stage then.
    pub(crate) fn pass(
        &mut self,
        (stage, lane): (usize, Lane),
        ready: Time,
        takes: impl FnOnce(Time, bool) -> Duration,
    ) -> Time {
        let (stays, own) = (&mut self.stays[stage], usize::from(lane == Lane::Decode));
        let start = ready.max(stays[own].end).max(self.stalled_until);
        stays[own] = start..start + takes(start, stays[1 - own].contains(&start));
        stays[own].end
    }

    pub(crate) fn add(&mut self, step: Arc<Step>, due: Time) {
        self.flights.push((step, due));
    }

    /// Returns whether the step was in flight.
    pub(crate) fn remove(&mut self, id: StepId) -> bool {
        self.flights.extract_if(.., |(step, _)| step.id == id).count() > 0
    }

    /// Stops every stage for `span`.
    pub(crate) fn stall(&mut self, now: Time, span: Duration) {
        self.stalled_until = self.stalled_until.max(now) + span;
        let ends = self.stays.iter_mut().flatten().map(|stay| &mut stay.end);
        for time in ends.chain(self.flights.iter_mut().map(|(_, due)| due)) {
            if *time > now {
                *time = *time + span;
            }
        }
    }
}
