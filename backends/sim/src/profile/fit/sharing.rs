//! Fits a profile's `[sharing]` to steps that ran beside the other lane's.
//!
//! A step advances at its full speed while it is alone, and at that divided by its slowdown while
//! it shares. The fit finds the slowdowns at which that progress adds up to the step's time alone.
//! It works on their logarithms, by the Gauss-Newton method.

use std::iter;

use laneway_core::Lane;

use super::least_squares::{Equations, damping, rounded};
use crate::sharing::{Bulk, Sharing};

const ROUNDS: usize = 8;

/// The relative error beyond which a step is an outlier.
const USUAL_ERROR: f64 = 0.15;

/// How much, against one step's error, a grid's bends count, and the differences between its lines.
/// These fill in the cells that few steps fell in.
const BEND: f64 = 0.1;
const DIFFERENCE: f64 = 0.01;

const MOST_SLOWDOWN: f64 = 100.0;

/// One step that overlapped the other lane's. Times are in seconds.
pub(super) struct Encounter {
    pub(super) lane: Lane,
    pub(super) read: Bulk,
    pub(super) decode: Bulk,
    /// How long the step would have taken alone.
    pub(super) alone: f64,
    pub(super) took: f64,
    pub(super) shared: f64,
    pub(super) weight: f64,
}

impl Encounter {
    /// The logarithm of the step's progress at this `slowdown`, over the progress that it needed.
    pub(super) fn error(&self, slowdown: f64) -> f64 {
        (self.progress(slowdown) / self.alone).ln()
    }

    fn progress(&self, slowdown: f64) -> f64 {
        self.took - self.shared + self.shared / slowdown
    }
}

/// Returns `None` unless steps of both lanes have overlapped.
pub(super) fn fit(encounters: &[Encounter]) -> Option<Sharing> {
    let doublings = |first: u32, most: u32| {
        iter::successors(Some(first), move |&it| (it < most.min(1 << 16)).then(|| 2 * it))
    };
    let tallest = encounters.iter().map(|it| it.read.rows).max()?;
    let most = encounters.iter().map(|it| it.decode.rows).max()?;
    let (rows, streams) =
        (doublings(64, tallest).collect(), [1].into_iter().chain(doublings(4, most)));
    let axes = Sharing { rows, streams: streams.collect(), read: Vec::new(), decode: Vec::new() };
    let [read, decode] = [Lane::Read, Lane::Decode].map(|lane| grid(&axes, lane, encounters));
    Some(Sharing { read: read?, decode: decode?, ..axes })
}

fn grid(axes: &Sharing, lane: Lane, encounters: &[Encounter]) -> Option<Vec<Vec<f64>>> {
    let own = || encounters.iter().filter(|it| it.lane == lane);
    own().next()?;
    let (lines, columns) = (axes.rows.len() + 1, axes.streams.len());
    let (smooth, mut logarithms) = (smoothness(lines, columns), vec![0.5; lines * columns]);
    for _ in 0..ROUNDS {
        let mut equations = smooth.clone();
        for it in own() {
            let cells = axes.cells(lane, it.read, it.decode);
            let cells = cells.map(|(line, column, weight)| (line * columns + column, weight));
            let logarithm: f64 = cells.iter().map(|&(at, weight)| weight * logarithms[at]).sum();
            let slowdown = logarithm.exp();
            let (error, slope) = (it.error(slowdown), it.shared / slowdown / it.progress(slowdown));
            let terms = cells.map(|(at, weight)| (at, weight * slope));
            equations.add(
                &terms,
                slope * logarithm + error,
                it.weight * damping(error, USUAL_ERROR),
            );
        }
        equations.solve(&mut logarithms);
        logarithms.iter_mut().for_each(|it| *it = it.min(MOST_SLOWDOWN.ln()));
    }
    let line = |line: &[f64]| line.iter().map(|it| rounded(it.exp())).collect();
    Some(logarithms.chunks(columns).map(line).collect())
}

/// Asks each line of a grid to be straight, and to be like the next.
fn smoothness(lines: usize, columns: usize) -> Equations {
    let mut equations = Equations::new(lines * columns);
    for (line, column) in (0..lines).flat_map(|line| (0..columns).map(move |it| (line, it))) {
        let (at, below) = (line * columns + column, (line + 1) * columns + column);
        if column + 2 < columns {
            equations.add(&[(at, 1.0), (at + 1, -2.0), (at + 2, 1.0)], 0.0, BEND);
        }
        if column + 1 < columns {
            equations.add(&[(at, 1.0), (at + 1, -1.0)], 0.0, DIFFERENCE);
        }
        if line + 1 < lines {
            equations.add(&[(at, 1.0), (below, -1.0)], 0.0, DIFFERENCE);
        }
        // The last line is attention's, which needn't rise or fall as the others do.
        if line + 2 < lines && column + 1 < columns {
            let twist = [(at, 1.0), (at + 1, -1.0), (below, -1.0), (below + 1, 1.0)];
            equations.add(&twist, 0.0, BEND);
        }
    }
    equations
}
