//! The timing of steps as they pass through the stages of a layer split.
//!
//! A stage runs one step of each lane at a time, in the order of their launches. So the time of a
//! step's fence is known at its launch, unless an allocation stalls the device later.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use laneway_core::{Lane, Step, StepId, Time};

#[derive(Debug)]
pub(crate) struct Pipeline {
    /// For each stage and lane, the time during which the latest step occupies the stage.
    busy: Vec<[Range<Time>; 2]>,
    /// The steps in flight, each with the time of its fence.
    flights: Vec<(Arc<Step>, Time)>,
    stalled_until: Time,
}

impl Pipeline {
    pub(crate) fn new(stages: usize) -> Self {
        let busy = vec![Default::default(); stages];
        Self { busy, flights: Vec::new(), stalled_until: Time::ZERO }
    }

    pub(crate) fn in_flight(&self) -> impl Iterator<Item = &Step> + Clone {
        self.flights.iter().map(|(step, _)| &**step)
    }

    pub(crate) fn due(&self, id: StepId) -> Option<Time> {
        self.flights.iter().find(|(step, _)| step.id == id).map(|&(_, due)| due)
    }

    /// Runs a step on a stage no earlier than `ready`, and returns when the step leaves the stage.
    /// `takes` gives the step's duration there, from its start time and from whether the other lane
    /// is using the stage then.
    pub(crate) fn pass(
        &mut self,
        (stage, lane): (usize, Lane),
        ready: Time,
        takes: impl FnOnce(Time, bool) -> Duration,
    ) -> Time {
        let (busy, own) = (&mut self.busy[stage], usize::from(lane == Lane::Decode));
        let start = ready.max(busy[own].end).max(self.stalled_until);
        busy[own] = start..start + takes(start, busy[1 - own].contains(&start));
        busy[own].end
    }

    pub(crate) fn add(&mut self, step: Arc<Step>, due: Time) {
        self.flights.push((step, due));
    }

    /// Forgets a step. Returns whether it was in flight.
    pub(crate) fn remove(&mut self, id: StepId) -> bool {
        self.flights.extract_if(.., |(step, _)| step.id == id).count() > 0
    }

    /// Pauses every stage for `span` from `now`, which delays the fence of every step in flight.
    pub(crate) fn stall(&mut self, now: Time, span: Duration) {
        self.stalled_until = self.stalled_until.max(now) + span;
        let ends = self.busy.iter_mut().flatten().map(|busy| &mut busy.end);
        for time in ends.chain(self.flights.iter_mut().map(|(_, due)| due)) {
            if *time > now {
                *time = *time + span;
            }
        }
    }
}
