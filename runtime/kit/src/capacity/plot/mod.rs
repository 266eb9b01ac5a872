//! A plot of attainment against load: its axes and curves, which are drawn as text or as SVG.

mod svg;
mod text;

use super::{Capacity, Extent, rounded};
use crate::printable;

/// A plot of attainment against load, with a curve for each search.
///
/// It prints as text for a terminal, and [`svg`](Self::svg) draws it as an image.
#[derive(Clone, Debug)]
pub struct Plot {
    title: String,
    curves: Vec<Curve>,
    /// The attainment that the first search asked for.
    goal: f64,
    /// The attainment at the foot of the plot. The top is 1.
    foot: f64,
    /// The rate between two ticks of the horizontal axis, which starts at zero, and how many such
    /// intervals it has.
    tick: f64,
    intervals: usize,
}

#[derive(Clone, Debug)]
struct Curve {
    name: String,
    capacity: Option<f64>,
    /// The probes that the curve goes through, by rate.
    points: Vec<Point>,
}

#[derive(Clone, Copy, Debug)]
struct Point {
    rate: f64,
    attainment: f64,
    /// Whether the probe gave up, so that its attainment is only that of the trace's start.
    is_partial: bool,
}

impl Plot {
    /// Plots `searches`, each with the name of its policy.
    pub fn new<'a>(
        title: impl Into<String>,
        searches: impl IntoIterator<Item = (&'a str, &'a Capacity)>,
    ) -> Self {
        let searches = Vec::from_iter(searches);
        let goal = searches.first().map_or(1.0, |(_, capacity)| capacity.wanted_attainment);
        let curves: Vec<_> = searches.into_iter().map(Curve::new).collect();
        let capacities = curves.iter().filter_map(|curve| Some(1.5 * curve.capacity?));
        let probed = curves.iter().flat_map(|curve| &curve.points).map(|point| point.rate);
        let widest = capacities.reduce(f64::max).or(probed.reduce(f64::max)).unwrap_or(1.0);
        let tick = round_up(widest / 8.0);
        // Show ten times the misses that are allowed, so that the goal stands clear of the top.
        let depth = if goal < 1.0 { round_up(rounded(10.0 * (1.0 - goal), 6)) } else { 0.1 };
        let (foot, intervals) = ((1.0 - depth).max(0.0), (widest / tick).ceil() as usize);
        Self { title: title.into(), curves, goal, foot, tick, intervals }
    }

    /// The rate at the right edge.
    fn widest(&self) -> f64 {
        self.tick * self.intervals as f64
    }

    /// Each tick of the horizontal axis: how far across it is, from 0 to 1, and its label.
    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        (0..=self.intervals).map(|at| {
            (at as f64 / self.intervals as f64, rounded(self.tick * at as f64, 3).to_string())
        })
    }

    /// How far down `attainment` is: 0 at the top, and 1 at the foot.
    fn depth(&self, attainment: f64) -> f64 {
        (1.0 - attainment) / (1.0 - self.foot)
    }

    /// The label of the attainment at `depth`.
    fn level(&self, depth: f64) -> String {
        percent(1.0 - depth * (1.0 - self.foot))
    }
}

impl Curve {
    fn new((name, capacity): (&str, &Capacity)) -> Self {
        let whole = capacity.probes.iter().rposition(|probe| probe.extent == Extent::Whole);
        let mut points = Vec::<Point>::new();
        for (at, probe) in capacity.probes.iter().enumerate() {
            let Some(attainment) = probe.attainment else { continue };
            // A probe that gave up saw only the start of the trace, before the queue had grown. So
            // it is used only beyond the last whole probe, and only if it takes the curve lower.
            let is_partial = probe.extent != Extent::Whole;
            let falls = points.last().is_none_or(|last| attainment < last.attainment);
            if !is_partial || Some(at) > whole && falls {
                points.push(Point { rate: probe.requests_per_second, attainment, is_partial });
            }
        }
        Self { name: name.into(), capacity: capacity.requests_per_second, points }
    }

    /// The policy's name and its capacity.
    fn caption(&self) -> String {
        let name = printable(&self.name);
        match self.capacity {
            Some(rate) => format!("{name}: {} a second", rounded(rate, 3)),
            None => format!("{name}: no highest rate"),
        }
    }
}

/// The least of 1, 2 and 5 times a power of ten that is at least `number`.
fn round_up(number: f64) -> f64 {
    let power = 10_f64.powf(number.log10().floor());
    let round = [1.0, 2.0, 5.0].map(|factor| rounded(factor * power, 1));
    round.into_iter().find(|&it| it >= number).unwrap_or(10.0 * power)
}

fn percent(share: f64) -> String {
    format!("{}%", (share * 1e8).round() / 1e6)
}
