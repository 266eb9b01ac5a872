//! Fits a profile's `[seconds]` to measured steps.
//!
//! A step's time is modelled as a sum of terms, each with a weight of zero or more. A profile's
//! curves, such as `layer_by_rows`, are sums of terms that each rise up to some count, the term's
//! knee, and then stay level. So a curve can only flatten, and more work is never quicker.

use std::collections::BTreeMap;

use laneway_core::Work;

use super::trials::Timing;
use crate::profile::costs::{Curve, Seconds};

/// The number of sweeps of coordinate descent. The terms are strongly correlated, so it converges
/// slowly, but a sweep is cheap.
const SWEEPS: usize = 20_000;

#[derive(Clone, Copy, PartialEq)]
enum Term {
    Step,
    Layer,
    Row,
    Attended,
    Context,
    Sample,
    RowsUpTo(u32),
    SamplesUpTo(u32),
}

impl Term {
    /// The value of this term for `work`, which its weight multiplies.
    fn of(self, work: &Work) -> f64 {
        let layers = f64::from(work.layers);
        match self {
            Self::Step => 1.0,
            Self::Layer => layers,
            Self::Row => layers * f64::from(work.rows.0),
            Self::Attended => layers * work.attended as f64,
            Self::Context => layers * work.context as f64,
            Self::Sample => f64::from(work.samples),
            Self::RowsUpTo(knee) => layers * f64::from(work.rows.0.min(knee)),
            Self::SamplesUpTo(knee) => f64::from(work.samples.min(knee)),
        }
    }
}

/// Fits the costs to the steps that ran with no other step beside them, by minimising the squared
/// relative error of their predicted times.
pub(super) fn seconds(timings: &[Timing]) -> Seconds {
    use Term::{Attended, Context, Layer, Row, RowsUpTo, Sample, SamplesUpTo, Step};
    let typical = typical(timings);
    // A knee, the count at which a term of the cost stops rising, is at most a quarter of the
    // tallest step's rows. A higher knee could absorb the cost per row, and taller steps would then
    // be predicted too cheap.
    let tallest = typical.iter().map(|timing| timing.work.rows.0).max().unwrap_or(0);
    let knees: Vec<_> = (1..=10).map(|power| 1 << power).filter(|&it| it <= tallest / 4).collect();
    let mut terms = vec![Row, Layer, Attended, Context, Sample, Step, SamplesUpTo(1)];
    terms.extend(knees.iter().map(|&knee| RowsUpTo(knee)));

    let column = |term: &Term| {
        typical.iter().map(|timing| term.of(&timing.work) / timing.took.as_secs_f64()).collect()
    };
    let weights = weights(&terms.iter().map(column).collect::<Vec<_>>());
    let weight = |term| terms.iter().position(|&it| it == term).map_or(0.0, |at| weights[at]);
    let bend = |rows: u32| {
        let parts = knees.iter().map(|&knee| weight(RowsUpTo(knee)) * f64::from(rows.min(knee)));
        (rows, rounded(parts.sum()))
    };
    let bends = knees.iter().copied().filter(|&knee| weight(RowsUpTo(knee)) > 0.0);
    let head = Some((1, rounded(weight(SamplesUpTo(1))))).filter(|&(_, seconds)| seconds > 0.0);
    let [step, layer, row, attended, context, sample] =
        [Step, Layer, Row, Attended, Context, Sample].map(|term| rounded(weight(term)));
    let (layer_by_rows, step_by_samples) =
        (Curve(bends.map(bend).collect()), Curve(head.into_iter().collect()));
    Seconds { step, layer, row, attended, context, sample, layer_by_rows, step_by_samples }
}

/// The median step of each shape, so that neither an outlier nor a frequent shape sways the fit.
fn typical(timings: &[Timing]) -> Vec<Timing> {
    let mut shapes = BTreeMap::<_, Vec<_>>::new();
    for timing in timings.iter().filter(|timing| timing.alone && !timing.took.is_zero()) {
        let Work { layers, rows, samples, context, .. } = timing.work;
        shapes.entry((layers, rows, samples, context.checked_ilog2())).or_default().push(*timing);
    }
    let median = |mut alike: Vec<Timing>| {
        alike.sort_by_key(|timing| timing.took);
        alike[(alike.len() - 1) / 2]
    };
    shapes.into_values().map(median).collect()
}

/// Non-negative least squares: the weights that bring the weighted sum of `columns` nearest to all
/// ones.
fn weights(columns: &[Vec<f64>]) -> Vec<f64> {
    let dot = |one: &[f64], other: &[f64]| one.iter().zip(other).map(|(a, b)| a * b).sum::<f64>();
    let products = |column: &Vec<f64>| columns.iter().map(|other| dot(column, other)).collect();
    let gram: Vec<Vec<f64>> = columns.iter().map(products).collect();
    let sums: Vec<f64> = columns.iter().map(|column| column.iter().sum()).collect();
    let mut weights = vec![0.0; columns.len()];
    for _ in 0..SWEEPS {
        for (at, row) in gram.iter().enumerate().filter(|(at, row)| row[*at] > 0.0) {
            weights[at] = (weights[at] + (sums[at] - dot(row, &weights)) / row[at]).max(0.0);
        }
    }
    weights
}

/// Rounds to three significant digits, which is as precise as a timing is.
pub(super) fn rounded(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}
