//! A profile's `[seconds]`: how long a step computes.

use std::time::Duration;

use laneway_core::{CostModel, LinearCosts, Work};
use serde::{Deserialize, Serialize};

use crate::speeds::seconds;

/// The terms of [`LinearCosts`], and two curves for what isn't linear: a step of few rows is
/// limited by fetching the weights from memory, and a step of many rows by the arithmetic.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Seconds {
    pub(super) step: f64,
    pub(super) layer: f64,
    pub(super) row: f64,
    pub(super) attended: f64,
    pub(super) context: f64,
    pub(super) sample: f64,
    pub(super) layer_by_rows: Curve,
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
        let linear = LinearCosts::default()
            .step(self.step + self.step_by_samples.at(work.logit_rows()))
            .layer(self.layer + self.layer_by_rows.at(work.rows.0))
            .row(self.row)
            .attended(self.attended)
            .context(self.context)
            .sample(self.sample);
        seconds(linear.seconds(work))
    }
}
