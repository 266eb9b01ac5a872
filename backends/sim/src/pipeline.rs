//! The timing of steps as they pass through the stages of a layer split.
//!
//! A stage runs one step of each lane at a time, in the order of their launches. A step's fence is
//! first worked out at its launch. After that it can only be put off: by a step of the other lane
//! that comes to share its stage, or by an allocation that stalls the device.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use laneway_core::{Lane, Step, StepId, Time};

use crate::sharing::{Bulk, Sharing};
use crate::speeds::seconds;

#[derive(Debug)]
pub(crate) struct Pipeline {
    /// For each stage and lane, the latest step's time on the stage.
    stays: Vec<[Stay; 2]>,
    /// The steps in flight, each with the time of its fence.
    flights: Vec<(Arc<Step>, Time)>,
    stalled_until: Time,
}

#[derive(Clone, Debug, Default)]
struct Stay {
    step: Option<StepId>,
    span: Range<Time>,
    demand: Demand,
}

/// What a step asks of one stage.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Demand {
    /// How long the step takes, before any [`Sharing`] slows it.
    pub(crate) time: Duration,
    /// The share of that time in which it only waits for uploads in the background. The other lane
    /// doesn't lengthen those any further.
    pub(crate) waiting: f64,
    pub(crate) bulk: Bulk,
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

    /// The earliest time, from `ready` on, at which a step of `lane` can start on `stage`. Also
    /// returns whether the other lane is using the stage at that time.
    pub(crate) fn start(&self, stage: usize, lane: Lane, ready: Time) -> (Time, bool) {
        let (stays, own) = (&self.stays[stage], lane as usize);
        let start = ready.max(stays[own].span.end).max(self.stalled_until);
        (start, stays[1 - own].span.contains(&start))
    }

    /// The bulk of the latest decode step on `stage`.
    pub(crate) fn decoding(&self, stage: usize) -> Bulk {
        self.stays[stage][Lane::Decode as usize].demand.bulk
    }

    /// Runs `step` on a stage from its [`start`](Self::start), and returns when it leaves.
    pub(crate) fn pass(
        &mut self,
        (stage, step): (usize, &Step),
        start: Time,
        demand: Demand,
        sharing: Option<&Sharing>,
    ) -> Time {
        let own = step.lane as usize;
        let span = start..start + demand.time;
        self.stays[stage][own] = Stay { step: Some(step.id), span, demand };
        if let Some(sharing) = sharing {
            self.share(stage, sharing);
        }
        self.stays[stage][own].span.end
    }

    /// Lengthens the latest steps of both lanes on `stage`, which run more slowly from when both
    /// have begun until either ends.
    fn share(&mut self, stage: usize, sharing: &Sharing) {
        let [read, decode] = &self.stays[stage];
        let from = read.span.start.max(decode.span.start);
        if read.span.end <= from || decode.span.end <= from {
            return;
        }
        let slowed = [(Lane::Read, read), (Lane::Decode, decode)].map(|(lane, stay)| {
            let slowdown = sharing.slowdown(lane, read.demand.bulk, decode.demand.bulk);
            let slowdown = 1.0 + (slowdown - 1.0) * (1.0 - stay.demand.waiting);
            (lane, slowdown, (stay.span.end - from).as_secs_f64() * slowdown)
        });
        let together = slowed[0].2.min(slowed[1].2);
        for (lane, slowdown, _) in slowed {
            self.delay(stage, lane, seconds(together * (1.0 - slowdown.recip())));
        }
    }

    /// Puts off the end of the latest step of `lane` on `stage`, and all that it does afterwards.
    fn delay(&mut self, stage: usize, lane: Lane, by: Duration) {
        let step = self.stays[stage][lane as usize].step;
        let stays = self.stays[stage..].iter_mut().map(|stays| &mut stays[lane as usize]);
        for (index, Stay { span, .. }) in stays.take_while(|it| it.step == step).enumerate() {
            *span = if index == 0 { span.start } else { span.start + by }..span.end + by;
        }
        if let Some((_, due)) = self.flights.iter_mut().find(|(it, _)| Some(it.id) == step) {
            *due = *due + by;
        }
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
        let ends = self.stays.iter_mut().flatten().map(|stay| &mut stay.span.end);
        for time in ends.chain(self.flights.iter_mut().map(|(_, due)| due)) {
            if *time > now {
                *time = *time + span;
            }
        }
    }
}
