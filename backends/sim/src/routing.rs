//! Draws random routes: how many of a step's rows go to each expert.

use laneway_core::Rows;

use crate::Experts;
use crate::model::mix;

/// The chance that a row goes to each of a layer's experts, the most popular first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Popularity(Vec<f64>);

impl Popularity {
    /// Works out the chances for rows that each draw experts by Zipf's law until they have
    /// `per_row` different ones.
    pub(crate) fn of(experts: &Experts) -> Self {
        let weights = (1..=experts.per_layer).map(|rank| f64::from(rank).powf(-experts.skew));
        let weights: Vec<_> = weights.collect();
        // The chance that each expert comes up at least once in so many draws.
        let chances = |draws: f64| weights.iter().map(move |weight| -(-draws * weight).exp_m1());
        // Bisects for the base-2 logarithm of the number of draws that yields `per_row` experts.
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
        Routing(self.reached(rows).zip(most).collect())
    }
}

/// For each expert, the most popular first: the chance that it gets any rows of a step, and the
/// most rows that it can get.
pub(crate) struct Routing(Vec<(f64, u64)>);

impl Routing {
    /// Fills `rows` with a random number of rows for each expert of `layer`, indexed by the
    /// expert's id. Different experts are popular in each layer.
    pub(crate) fn draw(&self, layer: u32, seed: u64, rows: &mut Vec<u32>) {
        // Systematic sampling: lay the chances end to end, put marks one apart from a random
        // offset, and take each expert that gets a mark. The number taken then always equals its
        // expected value, rounded up or down.
        let mut to_mark = (seed >> 11) as f64 / (1u64 << 53) as f64;
        rows.clear();
        rows.extend((0..).zip(&self.0).map(|(rank, &(chance, most))| {
            to_mark -= chance;
            if to_mark >= 0.0 {
                return 0;
            }
            to_mark += 1.0;
            1 + (mix(seed, rank) % most) as u32
        }));
        rows.rotate_right((mix(0, layer.into()) % self.0.len() as u64) as usize);
    }
}
