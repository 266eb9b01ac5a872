//! Fits a table of costs, such as a profile's `[seconds]`, to steps that ran alone.
//!
//! A step's time is a sum of terms, each with a weight of zero or more, so more work is never
//! quicker. A curve is a sum of ramps, each of which rises between two neighbouring knots.

use std::iter;

use laneway_core::{Lane, Lanes, Work};

use super::least_squares::{Equations, damping, rounded};
use crate::profile::costs::{Curve, Seconds, idle_pairs, length};

/// How many times the fit is made, each time with less weight on the last one's outliers.
const ROUNDS: usize = 4;

/// The relative error beyond which a step is an outlier.
const USUAL_ERROR: f64 = 0.1;

/// The count up to which a curve's last ramp rises. No step is that large.
const FAR: u32 = 1 << 24;

/// The weight of a sample that only the declared costs predict, against 1 for a measured step. Such
/// samples fill in the shapes that never ran.
pub(super) const DECLARED: f64 = 1e-4;

/// A ramp that is steeper than the least by less than this share adds nothing to a curve.
const NEGLIGIBLE: f64 = 0.005;

/// The values of `least_rows` that are tried on a GPU. One is taken if it shrinks the error to less
/// than this share.
const LEAST_ROWS: [u32; 5] = [64, 128, 256, 512, 1024];
const CLEARLY_BETTER: f64 = 0.99;

/// A step's work and time, and how much it counts.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) work: Work,
    pub(super) seconds: f64,
    /// The experts whose uploads are part of that time.
    pub(super) uploads: f64,
    pub(super) weight: f64,
}

/// A count that a curve is a function of.
#[derive(Clone, Copy, PartialEq)]
enum Axis {
    Rows,
    Length,
    Samples,
}

impl Axis {
    fn of(self, work: &Work) -> u32 {
        match self {
            Self::Rows => work.rows.0,
            Self::Length => length(work),
            Self::Samples => work.logit_rows(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Term {
    Step,
    Layer,
    /// The pairs that attention computes, if a chunk counts as at least this many rows.
    Attended(u32),
    Context,
    Upload,
    Ramp(Axis, u32, u32),
}

impl Term {
    /// The value of this term for `sample`, which its weight multiplies.
    fn of(self, Sample { work, uploads, .. }: &Sample) -> f64 {
        let layers = f64::from(work.layers);
        match self {
            Self::Step => 1.0,
            Self::Layer => layers,
            Self::Attended(least) => layers * (work.attended as f64 + idle_pairs(work, least)),
            Self::Context => layers * work.context as f64,
            Self::Upload => *uploads,
            Self::Ramp(axis, from, to) => {
                let rise = f64::from(axis.of(work).clamp(from, to) - from);
                if axis == Axis::Samples { rise } else { layers * rise }
            }
        }
    }
}

/// Fits the costs of `lane`'s steps, and the seconds for one upload, so that the relative errors of
/// the samples' times are least.
pub(super) fn fit(lane: Lane, samples: &[Sample], lanes: Lanes) -> (Seconds, f64) {
    let is_on_gpu = (lane, lanes) == (Lane::Read, Lanes::Parallel);
    let fits = LEAST_ROWS.into_iter().filter(|_| is_on_gpu).map(|it| fit_with(lane, samples, it));
    let best = fits.fold(fit_with(lane, samples, 0), |best, fit| {
        if fit.error < best.error * CLEARLY_BETTER { fit } else { best }
    });
    (best.seconds, best.upload)
}

struct Fit {
    seconds: Seconds,
    upload: f64,
    /// The weighted sum of the sizes of the relative errors.
    error: f64,
}

fn fit_with(lane: Lane, samples: &[Sample], least_rows: u32) -> Fit {
    let terms = terms(lane, samples, least_rows);
    let relative = |sample: &Sample| {
        let values = terms.iter().map(|term| term.of(sample) / sample.seconds).enumerate();
        Vec::from_iter(values.filter(|&(_, value)| value > 0.0))
    };
    let rows = Vec::from_iter(samples.iter().map(|it| (relative(it), it.weight)));
    let ratio = |row: &[(usize, f64)], weights: &[f64]| -> f64 {
        row.iter().map(|&(at, value)| value * weights[at]).sum()
    };
    let mut weights = vec![0.0; terms.len()];
    for _ in 0..ROUNDS {
        let mut equations = Equations::new(terms.len());
        for (row, weight) in &rows {
            equations.add(row, 1.0, weight * damping(ratio(row, &weights) - 1.0, USUAL_ERROR));
        }
        equations.solve(&mut weights);
    }
    let error = rows.iter().map(|(row, weight)| weight * (ratio(row, &weights) - 1.0).abs()).sum();
    // That fits the typical step. A queue's length depends on the mean step, which is slower.
    let slowness = rows.iter().map(|(row, weight)| weight * ratio(row, &weights).recip().min(2.0));
    let scale = slowness.sum::<f64>() / rows.iter().map(|(_, weight)| weight).sum::<f64>();

    let fitted = Vec::from_iter(terms.into_iter().zip(weights.into_iter().map(|it| it * scale)));
    let weight = |term| fitted.iter().find(|it| it.0 == term).map_or(0.0, |it| rounded(it.1));
    let [row, sample] = [Axis::Rows, Axis::Samples].map(|axis| least_slope(axis, &fitted));
    let [step, layer, attended, context] =
        [Term::Step, Term::Layer, Term::Attended(least_rows), Term::Context].map(weight);
    let seconds = Seconds {
        step,
        layer,
        row: rounded(row),
        attended,
        context,
        sample: rounded(sample),
        encoded: None,
        least_rows,
        layer_by_rows: curve(Axis::Rows, &fitted, row),
        layer_by_length: curve(Axis::Length, &fitted, 0.0),
        step_by_samples: curve(Axis::Samples, &fitted, sample),
    };
    Fit { seconds, upload: weight(Term::Upload), error }
}

fn terms(lane: Lane, samples: &[Sample], least_rows: u32) -> Vec<Term> {
    let mut terms = vec![Term::Layer, Term::Context, Term::Upload];
    // A curve has knots only up to half of the largest count, so that its last ramp has samples
    // enough to be extended from. Declared costs are trusted for how time bends with the rows, which
    // follows from the model's shape, and for nothing else.
    let mut add = |axis: Axis, first: u32, next: fn(u32) -> u32| {
        let counted = samples.iter().filter(|it| axis == Axis::Rows || it.weight > DECLARED);
        let most = counted.map(|it| axis.of(&it.work)).max().unwrap_or(0).min(FAR) / 2;
        let knots = iter::successors(Some(first), |&knot| Some(next(knot)));
        let mut from = 0;
        for to in knots.take_while(|&knot| knot <= most).chain([FAR]) {
            terms.push(Term::Ramp(axis, std::mem::replace(&mut from, to), to));
        }
    };
    match lane {
        Lane::Read => {
            add(Axis::Rows, 4, |rows| 2 * rows);
            add(Axis::Samples, 1, |samples| 4 * samples);
            terms.extend([Term::Step, Term::Attended(least_rows)]);
        }
        // A decode step runs every layer, samples every row and attends to each position once, so
        // the other terms would only repeat these.
        Lane::Decode => {
            add(Axis::Rows, 2, |rows| rows + (1 << rows.ilog2()) / 2);
            add(Axis::Length, 512, |length| 8 * length);
        }
    }
    terms
}

/// The start, end and slope of each ramp along `axis`.
fn ramps(axis: Axis, fitted: &[(Term, f64)]) -> impl Iterator<Item = (u32, u32, f64)> {
    fitted.iter().filter_map(move |&(term, slope)| match term {
        Term::Ramp(its, from, to) if its == axis => Some((from, to, slope)),
        _ => None,
    })
}

fn least_slope(axis: Axis, fitted: &[(Term, f64)]) -> f64 {
    ramps(axis, fitted).map(|(.., slope)| slope).reduce(f64::min).unwrap_or(0.0)
}

/// What the ramps along `axis` add to a straight line with the `least` of their slopes.
fn curve(axis: Axis, fitted: &[(Term, f64)], least: f64) -> Curve {
    let points = ramps(axis, fitted).scan(0.0, |height, (from, to, slope)| {
        if slope > least * (1.0 + NEGLIGIBLE) {
            *height += (slope - least) * f64::from(to - from);
        }
        Some((to, rounded(*height)))
    });
    // The points at which the curve has stopped rising say nothing.
    let mut points = Vec::from_iter(points);
    let top = points.last().map_or(0.0, |&(_, height)| height);
    points.truncate(points.partition_point(|&(_, height)| height < top) + usize::from(top > 0.0));
    Curve(points)
}
