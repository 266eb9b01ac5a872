//! A profile's `[seconds]`, `[decode_seconds]` or `[estimate]`: how long a step computes.

use std::time::Duration;

use laneway_core::{CostModel, LinearCosts, Work};
use serde::{Deserialize, Serialize};

use crate::speeds::seconds;

/// The terms of [`LinearCosts`], and curves for what isn't linear. A step of few rows is limited by
/// fetching the experts that they touch, and a step of many rows by the arithmetic.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Seconds {
    pub(super) step: f64,
    pub(super) layer: f64,
    pub(super) row: f64,
    pub(super) attended: f64,
    pub(super) context: f64,
    pub(super) sample: f64,
    /// For each unit of the encoder's cost. By default that takes as long as a row.
    pub(super) encoded: Option<f64>,
    /// A shorter chunk takes as long over the positions before it as a chunk of this many rows,
    /// because it leaves some of a GPU idle.
    pub(super) least_rows: u32,
    pub(super) layer_by_rows: Curve,
    pub(super) layer_by_length: Curve,
    pub(super) step_by_samples: Curve,
}

/// A piecewise linear function from a count to seconds, through the origin and these points. It is
/// constant after the last point.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(super) struct Curve(pub(super) Vec<(u32, f64)>);

impl Curve {
    pub(super) fn at(&self, count: u32) -> f64 {
        let (below, above) = self.0.split_at(self.0.partition_point(|&(it, _)| it <= count));
        let (from, low) = below.last().copied().unwrap_or_default();
        above.first().map_or(low, |&(to, high)| {
            low + (high - low) * f64::from(count - from) / f64::from(to - from)
        })
    }
}

impl CostModel for Seconds {
    fn predict(&self, work: &Work) -> Duration {
        if let Some(each) = self.encoded.filter(|_| work.encoded > 0) {
            return seconds(each * work.encoded as f64);
        }
        let by_size = self.layer_by_rows.at(work.rows.0) + self.layer_by_length.at(length(work));
        let linear = LinearCosts::default()
            .step(self.step + self.step_by_samples.at(work.logit_rows()))
            .layer(self.layer + by_size + self.attended * idle_pairs(work, self.least_rows))
            .row(self.row)
            .attended(self.attended)
            .context(self.context)
            .sample(self.sample);
        seconds(linear.seconds(work))
    }
}

/// The positions that a step reads for each of its rows. In a decode step that is the streams' mean
/// length.
pub(super) fn length(work: &Work) -> u32 {
    (work.context / u64::from(work.rows.0.max(1))).try_into().unwrap_or(u32::MAX)
}

/// How many more pairs a read would attend to if its chunk had `least_rows` rows.
pub(super) fn idle_pairs(work: &Work, least_rows: u32) -> f64 {
    let height = work.rows.0.saturating_sub(work.samples);
    if !(2..least_rows).contains(&height) {
        return 0.0;
    }
    // A stream that rides along adds as much to the pairs as to the context. So their difference
    // is the chunk's alone, and shows how many positions come before it.
    let (others, missing) = (f64::from(height - 1), f64::from(least_rows - height));
    let depth =
        work.attended.saturating_sub(work.context) as f64 / others - f64::from(height) / 2.0;
    missing * depth.max(0.0)
}
