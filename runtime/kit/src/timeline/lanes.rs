//! The steps that each lane ran.

use std::ops::Range;
use std::time::Duration;

use laneway_core::{Lane, RequestId, Step, StepId, Time};

use super::series::{Merge, Series};

#[derive(Clone, Copy, Debug, derive_more::Display, PartialEq, Eq)]
#[display(rename_all = "lowercase")]
pub(super) enum Kind {
    Read,
    /// A read step in which streams ride.
    Mixed,
    Encode,
    Decode,
}

/// One step, or several in a row that have been merged.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bar {
    pub(super) start: Time,
    pub(super) end: Time,
    /// How much of the time from `start` to `end` was spent in steps.
    pub(super) busy: Duration,
    pub(super) steps: u32,
    pub(super) rows: u64,
    /// This and the later fields describe the first step.
    pub(super) kind: Kind,
    pub(super) layers: (u32, u32),
    /// The step's first request, which for a read is the one that it was planned for.
    pub(super) request: RequestId,
}

impl Merge for Bar {
    fn start(&self) -> Time {
        self.start
    }

    fn merged(self, next: Self) -> Self {
        let (steps, rows) = (self.steps.saturating_add(next.steps), self.rows + next.rows);
        Self { end: next.end, busy: self.busy + next.busy, steps, rows, ..self }
    }
}

/// Steps of one lane that don't overlap. The decode lane has a track for each batch group.
#[derive(Clone, Debug)]
pub(super) struct Track {
    pub(super) lane: Lane,
    bars: Series<Bar>,
    in_flight: Option<(StepId, Bar)>,
}

impl Track {
    /// The bars that overlap `window`.
    pub(super) fn bars(&self, window: &Range<Time>) -> &[Bar] {
        let bars = self.bars.around(window);
        let is_over = |bar: &Bar| bar.start < window.start && bar.end <= window.start;
        &bars[bars.partition_point(is_over)..]
    }

    fn close(&mut self, now: Time, window: &Range<Time>) {
        if let Some((_, bar)) = self.in_flight.take() {
            self.bars.push(Bar { end: now, busy: now - bar.start, ..bar }, window);
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Lanes(Vec<Track>);

impl Lanes {
    /// Both lanes, each with its name.
    pub(super) const NAMED: [(Lane, &str); 2] =
        [(Lane::Read, "read lane"), (Lane::Decode, "decode lane")];

    pub(super) fn tracks(&self, lane: Lane) -> impl Iterator<Item = &Track> + Clone {
        self.0.iter().filter(move |track| track.lane == lane)
    }

    /// Records that `step` begins. `request` is the id that its first request is shown with.
    pub(super) fn launch(&mut self, step: &Step, request: RequestId, now: Time) {
        let kind = match step.lane {
            Lane::Decode => Kind::Decode,
            Lane::Read if step.encoding.is_some() => Kind::Encode,
            Lane::Read if step.pieces.iter().any(|piece| piece.decodes) => Kind::Mixed,
            Lane::Read => Kind::Read,
        };
        let (rows, layers) = (step.rows().0.into(), (step.layers.start, step.layers.end));
        let busy = Duration::ZERO;
        let bar = Bar { start: now, end: now, busy, steps: 1, rows, kind, layers, request };
        let in_flight = Some((step.id, bar));
        match self.0.iter_mut().find(|track| track.lane == step.lane && track.in_flight.is_none()) {
            Some(track) => track.in_flight = in_flight,
            None => self.0.push(Track { lane: step.lane, bars: Series::default(), in_flight }),
        }
    }

    /// Records that `step` has reached its fence.
    pub(super) fn land(&mut self, step: StepId, now: Time, window: &Range<Time>) {
        let has_step = |track: &&mut Track| track.in_flight.is_some_and(|(id, _)| id == step);
        self.0.iter_mut().filter(has_step).for_each(|track| track.close(now, window));
    }

    /// Records the steps in flight as lasting until `now`.
    pub(super) fn close(&mut self, now: Time, window: &Range<Time>) {
        self.0.iter_mut().for_each(|track| track.close(now, window));
    }
}
