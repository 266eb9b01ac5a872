//! Fits a profile's `[seconds]` to measured steps.
//!
//! A step's time is modelled as a sum of terms, each with a weight of zero or more. A profile's
//! curves, such as `layer_by_rows`, are sums of terms that each rise up to some count, the term's
//! knee, and then stay level. So a curve can only flatten, and more work is never quicker.

use std::array::from_fn;
use std::collections::BTreeMap;

use laneway_core::Work;

use super::trials::Timing;
use crate::profile::costs::{Curve, Seconds};

/// The number of sweeps of coordinate descent. The terms are strongly correlated, so it converges
/// slowly, but a sweep is cheap.
const SWEEPS: usize = 20_000;

/// The terms that every fit has, each as the amount of a step's work that its weight multiplies.
/// They are for `row`, `layer`, `attended`, `context`, `sample`, `step` and `step_by_samples`.
const TERMS: [fn(&Work) -> f64; 7] = [
    |work| f64::from(work.layers) * f64::from(work.rows.0),
    |work| f64::from(work.layers),
    |work| f64::from(work.layers) * work.attended as f64,
    |work| f64::from(work.layers) * work.context as f64,
    |work| f64::from(work.samples),
    |_| 1.0,
    // A step that samples anything runs the model's head once.
    |work| f64::from(work.samples.min(1)),
];

/// Finds the costs that predict the steps that ran alone with the least squared relative error.
pub(super) fn seconds(timings: &[Timing]) -> Seconds {
    let typical = typical(timings);
    // Knees stop at a quarter of the tallest step. A higher knee could absorb the cost per row, and
    // taller steps would then be predicted too cheap.
    let tallest = typical.iter().map(|timing| timing.work.rows.0).max().unwrap_or(0);
    let knees: Vec<_> = (1..=10).map(|power| 1 << power).filter(|&it| it <= tallest / 4).collect();

    // Dividing by a step's time makes its error relative, and makes the target 1 for every step.
    let column = |term: &dyn Fn(&Work) -> f64| -> Vec<f64> {
        typical.iter().map(|timing| term(&timing.work) / timing.took.as_secs_f64()).collect()
    };
    let up_to = |&knee: &u32| column(&|it| f64::from(it.layers) * f64::from(it.rows.0.min(knee)));
    let columns = TERMS.iter().map(|term| column(term)).chain(knees.iter().map(up_to));
    let weights = weights(&columns.collect::<Vec<_>>());

    let [row, layer, attended, context, sample, step, head] = from_fn(|at| rounded(weights[at]));
    let bends = knees.iter().zip(&weights[TERMS.len()..]).filter(|(_, weight)| **weight > 0.0);
    let height = |rows: u32| bends.clone().map(move |(&knee, it)| it * f64::from(rows.min(knee)));
    let points = bends.clone().map(|(&knee, _)| (knee, rounded(height(knee).sum())));
    let layer_by_rows = Curve(points.collect());
    let step_by_samples = Curve(Vec::from_iter((head > 0.0).then_some((1, head))));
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
