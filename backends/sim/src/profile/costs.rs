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
    pub(super) layer_by_rows: Curve,
    pub(super) layer_by_context: Curve,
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
        let context = self.layer_by_context.at(work.context.try_into().unwrap_or(u32::MAX));
        let linear = LinearCosts::default()
            .step(self.step + self.step_by_samples.at(work.logit_rows()))
            .layer(self.layer + self.layer_by_rows.at(work.rows.0) + context)
            .row(self.row)
            .attended(self.attended)
            .context(self.context)
            .sample(self.sample);
        seconds(linear.seconds(work))
    }
}
