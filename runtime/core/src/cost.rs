//! Predicting how long a step takes.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::{Job, Lane, Rows, Tokens};

/// The size of a step, in the terms that decide its duration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_setters::Setters)]
#[non_exhaustive]
#[setters(generate = false)]
pub struct Work {
    /// How many layers the step runs.
    pub layers: u32,
    /// How many rows the step has.
    pub rows: Rows,
    /// How many (row, position) pairs attention computes in each layer: for each row, the number of
    /// positions that it attends to.
    pub attended: u64,
    /// How many positions' keys and values the step reads in each layer.
    pub context: u64,
    /// How many tokens the step samples.
    pub samples: u32,
    /// How many prompt tokens the step scores. Each needs a row of logits, as a sampled token does.
    pub scored: u32,
    /// The [cost](crate::EncoderPart#structfield.cost) of the encoder's parts that the step runs.
    pub encoded: u64,
    /// How the step gets the experts that the device's cache doesn't hold.
    #[setters(generate)]
    pub supply: Supply,
}

/// How a step gets the experts that the device's cache doesn't hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Supply {
    /// Each expert is uploaded through the expert ring when the step needs it.
    #[default]
    Streamed,
    /// The step begins a layer of a read by layers, and uploads all of that layer's absent experts
    /// into the [staging slots](crate::plan::lending::Lending::staging_slots). With parallel lanes
    /// it computes meanwhile.
    Staging,
    /// An earlier slice of the same layer has uploaded the experts, so the step only computes.
    Staged,
}

impl Work {
    /// The work of a step that runs `layers` layers and has no rows yet. Add rows with `with`.
    pub fn through(layers: u32) -> Self {
        Self { layers, ..Self::default() }
    }

    /// The work of an encoder step whose parts add up to `cost`. It has no rows.
    pub fn encoding(cost: u64) -> Self {
        Self { encoded: cost, ..Self::default() }
    }

    /// Adds one request's rows at `positions`. If `samples` is set, a token is sampled from the
    /// last of them.
    #[must_use]
    pub fn with(mut self, positions: Range<Tokens>, samples: bool) -> Self {
        let rows = (positions.end - positions.start).rows();
        let (height, start) = (u64::from(rows.0), u64::from(positions.start.0));
        self.rows += rows;
        self.attended = self.attended.saturating_add(height * start + height * (height + 1) / 2);
        self.context += start + height;
        self.samples += u32::from(samples);
        self
    }

    /// Like [`with`](Self::with), for rows of `job` that go through the model's last layer. This
    /// also counts those that are scored.
    #[must_use]
    #[inline]
    pub fn with_rows_of(mut self, job: &Job, positions: Range<Tokens>, samples: bool) -> Self {
        let scored = job.scored_among(&positions);
        self.scored += (scored.end - scored.start).0;
        self.with(positions, samples)
    }

    /// How many rows of logits the step computes.
    pub fn logit_rows(&self) -> u32 {
        self.samples.saturating_add(self.scored)
    }

    /// Adds the row of one guess, at `position`, just after its request's other rows. A token is
    /// sampled from that row too.
    #[must_use]
    pub fn with_guess(self, position: Tokens) -> Self {
        Self { context: self.context + 1, ..self.with(position..position + Tokens(1), true) }
    }
}

/// A back end's estimate of its own speed.
///
/// The estimate need only be right in proportion: the scheduler scales it by what steps really
/// take.
pub trait CostModel: Debug + Send + Sync {
    /// How long `work` takes with the device to itself. More work must never take less time.
    fn predict(&self, work: &Work) -> Duration;
}

/// A cost model that is linear in each field of the [`Work`]. All figures are in seconds.
#[derive(Clone, Copy, Debug, PartialEq, derive_setters::Setters)]
#[non_exhaustive]
pub struct LinearCosts {
    /// The fixed cost of a step.
    pub step: f64,
    /// The cost of each layer, however many rows there are: launching kernels and reading weights.
    pub layer: f64,
    /// The cost of each row in each layer, and of each unit of the encoder's work.
    pub row: f64,
    /// The cost, in each layer, of each (row, position) pair that attention computes.
    pub attended: f64,
    /// The cost, in each layer, of each position whose keys and values the step reads.
    pub context: f64,
    /// The cost of each token that is sampled or scored.
    pub sample: f64,
}

impl LinearCosts {
    /// How long `work` takes, in seconds, without rounding to a [`Duration`].
    pub fn seconds(&self, work: &Work) -> f64 {
        let layer = self.layer
            + self.row * f64::from(work.rows.0)
            + self.attended * work.attended as f64
            + self.context * work.context as f64;
        let ends = self.row * work.encoded as f64 + self.sample * f64::from(work.logit_rows());
        self.step + layer * f64::from(work.layers) + ends
    }
}

impl Default for LinearCosts {
    /// Rough costs for a back end that knows nothing of its speed: a layer's fixed cost equals the
    /// cost of 32 rows.
    fn default() -> Self {
        Self { step: 0.0, layer: 32e-5, row: 1e-5, attended: 0.0, context: 0.0, sample: 0.0 }
    }
}

impl CostModel for LinearCosts {
    fn predict(&self, work: &Work) -> Duration {
        seconds(self.seconds(work))
    }
}

/// A back end's cost model, scaled by the steps that have run.
///
/// An estimate tends to be off by one factor for small steps and by another for large ones. So
/// steps are grouped by lane, by `Supply` and by their rows, rounded down to a power of four, and
/// each group learns its own correction factor, or scale. Steps that score a prompt are kept
/// apart from the others, and the encoder has its own scale.
#[derive(Debug)]
pub(crate) struct Calibrated {
    model: Arc<dyn CostModel>,
    scales: [[Option<f64>; HEIGHTS]; KINDS],
    encoder: Option<f64>,
}

const HEIGHTS: usize = 16;
const KINDS: usize = 5;

/// How far one step moves a scale towards what it measured. With a higher rate, one slow step would
/// make the scheduler halve the next.
const LEARNING_RATE: f64 = 0.25;

impl Calibrated {
    pub(crate) fn new(model: Arc<dyn CostModel>) -> Self {
        Self { model, scales: [[None; HEIGHTS]; KINDS], encoder: None }
    }

    pub(crate) fn predict(&self, lane: Lane, work: &Work) -> Duration {
        if work.encoded > 0 {
            return seconds(self.model.predict(work).as_secs_f64() * self.encoder.unwrap_or(1.0));
        }
        let nearest = |kind: usize| {
            let known = self.scales[kind].iter().enumerate();
            let known = known.filter_map(|(at, scale)| Some((at, (*scale)?)));
            known.min_by_key(|(at, _)| at.abs_diff(height(work))).map(|(_, scale)| scale)
        };
        let scale = nearest(kind(lane, work)).or_else(|| nearest(lane as usize));
        seconds(self.model.predict(work).as_secs_f64() * scale.unwrap_or(1.0))
    }

    pub(crate) fn unscaled(&self, work: &Work) -> Duration {
        self.model.predict(work)
    }

    pub(crate) fn has_timed_encoder(&self) -> bool {
        self.encoder.is_some()
    }

    /// Learns from a step that had the device to itself.
    pub(crate) fn learn(&mut self, lane: Lane, work: &Work, took: Duration) {
        let measured = took.as_secs_f64() / self.model.predict(work).as_secs_f64();
        if measured.is_normal() {
            let scale = match work.encoded {
                0 => &mut self.scales[kind(lane, work)][height(work)],
                _ => &mut self.encoder,
            };
            *scale = Some(scale.map_or(measured, |old| old * (measured / old).powf(LEARNING_RATE)));
        }
    }
}

fn kind(lane: Lane, work: &Work) -> usize {
    match work.supply {
        _ if work.scored > 0 => 4,
        Supply::Streamed => lane as usize,
        Supply::Staging => 2,
        Supply::Staged => 3,
    }
}

/// The base-4 logarithm of the step's rows, rounded down. Steps with the same value share an index
/// into `scales`, the factors that correct the cost model's predictions.
fn height(work: &Work) -> usize {
    work.rows.0.max(1).ilog(4) as usize
}

fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}
