//! The measured times of steps, to which a profile is fitted.

use std::time::Duration;

use laneway_core::{Event, Lane, Rows, Step, StepId, Supply, View, Work};
use serde::{Deserialize, Serialize};

/// How long one step took, and what the other lane did meanwhile.
///
/// The time runs from the scheduler's decision to its next, so it includes the host's work between
/// two steps. It is serialised as a list of whole numbers, with times in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(from = "Numbers", into = "Numbers")]
pub struct Timing {
    pub(crate) lane: Lane,
    pub(crate) work: Work,
    pub(crate) took: Duration,
    /// How many experts were uploaded for the step, if those were counted.
    pub(crate) uploads: u32,
    /// For how much of that time the other lane had a step in flight.
    pub(crate) shared: Duration,
    /// The work of the other lane's step that overlapped this one the longest.
    pub(crate) other: Work,
}

impl Timing {
    /// The lane that ran the step.
    pub fn lane(&self) -> Lane {
        self.lane
    }
}

/// A timing's lane, time, uploads and shared time, and then its own and the other step's work.
type Numbers = (u8, u32, u32, u32, Size, Size);

/// The layers, rows, attended pairs, context, rows of logits, encoder's cost and supply of a `Work`.
type Size = (u16, u32, u64, u64, u32, u64, u8);

const SUPPLIES: [Supply; 3] = [Supply::Streamed, Supply::Staging, Supply::Staged];

impl From<Timing> for Numbers {
    fn from(it: Timing) -> Self {
        let micros = |time: Duration| time.as_micros().try_into().unwrap_or(u32::MAX);
        let size = |it: Work| {
            let supply = SUPPLIES.iter().position(|&supply| supply == it.supply).unwrap_or(0) as u8;
            let layers = it.layers.try_into().unwrap_or(u16::MAX);
            (layers, it.rows.0, it.attended, it.context, it.logit_rows(), it.encoded, supply)
        };
        let lane = u8::from(it.lane == Lane::Decode);
        (lane, micros(it.took), it.uploads, micros(it.shared), size(it.work), size(it.other))
    }
}

impl From<Numbers> for Timing {
    fn from((lane, took, uploads, shared, work, other): Numbers) -> Self {
        let of = |(layers, rows, attended, context, samples, encoded, supply): Size| {
            let supply = SUPPLIES.get(usize::from(supply)).copied().unwrap_or_default();
            let mut it = Work::through(layers.into()).supply(supply);
            (it.rows, it.attended, it.context) = (Rows(rows), attended, context);
            (it.samples, it.encoded) = (samples, encoded);
            it
        };
        let [took, shared] = [took, shared.min(took)].map(|it| Duration::from_micros(it.into()));
        let lane = if lane == 0 { Lane::Read } else { Lane::Decode };
        Self { lane, work: of(work), took, uploads, shared, other: of(other) }
    }
}

/// Times an engine's steps from its events.
#[derive(Debug, Default)]
pub struct Stopwatch {
    /// What each step in flight has overlapped so far, if anything.
    overlaps: Vec<(StepId, Overlap)>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Overlap {
    total: Duration,
    longest: Duration,
    other: Work,
    /// Whether a step of its own lane was in flight too, as with several batch groups. Its time
    /// then includes waiting for that step.
    was_queued: bool,
}

impl Overlap {
    fn add(&mut self, own: Lane, other: &Step, time: Duration) {
        if other.lane == own {
            self.was_queued = true;
            return;
        }
        self.total += time;
        if time > self.longest {
            (self.longest, self.other) = (time, other.work);
        }
    }
}

impl Stopwatch {
    /// Hears one of the engine's events. Returns a timing if the event is the fence of a step that
    /// had its lane to itself.
    pub fn hear(&mut self, view: &View, event: &Event<'_>) -> Option<Timing> {
        let (step, took) = match *event {
            Event::Stepped { step, took, .. } => (step, took),
            Event::StepFailed { step, .. } => {
                self.take(step.id);
                return None;
            }
            _ => return None,
        };
        let mut own = self.take(step.id);
        for (other, since) in view.in_flight() {
            let (time, mut its) = (took.min(view.now() - since), self.take(other.id));
            own.add(step.lane, other, time);
            its.add(other.lane, step, time);
            self.overlaps.push((other.id, its));
        }
        let (lane, work, shared) = (step.lane, step.work, own.total.min(took));
        (!own.was_queued).then_some(Timing {
            lane,
            work,
            took,
            uploads: 0,
            shared,
            other: own.other,
        })
    }

    fn take(&mut self, step: StepId) -> Overlap {
        let at = self.overlaps.iter().position(|&(id, _)| id == step);
        at.map_or_else(Overlap::default, |at| self.overlaps.swap_remove(at).1)
    }
}
