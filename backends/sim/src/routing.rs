//! Draws random routes: how many of a step's rows go to each expert.

use laneway_core::{Rows, positions};

use crate::Experts;
use crate::model::mix;

/// Chances are summed as integers, in which 2 to this power stands for 1. A sum may wrap, since
/// only a change in its whole part matters.
const PRECISION: u32 = 53;

/// The chance that a row goes to each of a layer's experts, the most popular first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Popularity(Vec<f64>);

impl Popularity {
    /// Works out the chances for rows that each draw experts by Zipf's law until they have
    /// `per_row` different ones.
    pub(crate) fn of(experts: &Experts) -> Self {
        let weights = (1..=experts.per_layer).map(|rank| f64::from(rank).powf(-experts.skew));
        let weights: Vec<_> = weights.collect();
        // The chance that each expert comes up at least once in `draws` draws.
        let chances = |draws: f64| weights.iter().map(move |weight| -(-draws * weight).exp_m1());
        // Bisects for the base-2 logarithm of the number of draws that yields `per_row` different
        // experts on average.
        let (mut few, mut many) = (-30.0, 100.0);
        for _ in 0..48 {
            let middle = f64::midpoint(few, many);
            let is_enough = chances(middle.exp2()).sum::<f64>() >= experts.per_row.into();
            *(if is_enough { &mut many } else { &mut few }) = middle;
        }
        Self(chances(many.exp2()).collect())
    }

    /// For each expert, the chance that at least one of `rows` rows is routed to it.
    pub(crate) fn reached(&self, rows: Rows) -> impl Iterator<Item = f64> {
        let rows = rows.0.try_into().unwrap_or(i32::MAX);
        self.0.iter().map(move |chance| 1.0 - (1.0 - chance).powi(rows))
    }

    /// The distribution from which the routes of a step of `rows` rows are drawn.
    pub(crate) fn routing(&self, rows: Rows) -> Routing {
        let most = |chance: &f64| (2.0 * chance * f64::from(rows.0)).ceil() as u64;
        let most = self.0.iter().map(|chance| most(chance).clamp(1, rows.0.max(1).into()));
        let ends = self.reached(rows).scan(0_u64, |end, chance| {
            *end = end.wrapping_add((chance * (1u64 << PRECISION) as f64) as u64);
            Some(*end)
        });
        Routing { rows, ends: ends.collect(), most: most.collect(), taken: Vec::new() }
    }
}

/// The distribution of one step's routes. Experts are listed with the most popular first.
#[derive(Debug, Default)]
pub(crate) struct Routing {
    /// The step's height.
    pub(crate) rows: Rows,
    /// The running sum of each expert's chance of getting any rows.
    ends: Vec<u64>,
    /// The most rows that each expert can get.
    most: Vec<u64>,
    /// Scratch: the experts that get rows in the layer that is being drawn.
    taken: Vec<usize>,
}

impl Routing {
    /// Fills `rows` with a random number of rows for each expert of `layer`, indexed by the
    /// expert's id. Different experts are popular in each layer.
    pub(crate) fn draw(&mut self, layer: u32, seed: u64, rows: &mut Vec<u32>) {
        // Systematic sampling: lay the chances end to end, put marks one apart from a random
        // offset, and take each expert that gets a mark. The number taken then always equals its
        // expected value, rounded up or down.
        let (offset, mut marks) = (seed >> (64 - PRECISION), 0);
        let is_marked = |&end: &u64| {
            let so_far = end.wrapping_add((1 << PRECISION) - 1 - offset) >> PRECISION;
            std::mem::replace(&mut marks, so_far) != so_far
        };
        positions(&self.ends, is_marked, &mut self.taken);
        rows.clear();
        rows.resize(self.ends.len(), 0);
        for &rank in &self.taken {
            rows[rank] = 1 + (mix(seed, rank as u64) % self.most[rank]) as u32;
        }
        rows.rotate_right((mix(0, layer.into()) % self.ends.len() as u64) as usize);
    }
}
