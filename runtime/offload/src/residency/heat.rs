//! Each expert's heat: how often steps have routed to it recently.
//!
//! Old uses must count for less than new ones. Instead of shrinking every heat at each step, each
//! new use is made worth a little more than the last. So a heat only ever rises, except when all
//! heats are scaled down together.

use std::f64::consts::LN_2;

use laneway_core::Lane;

/// After this many decode steps, a use counts for half.
const HALF_LIFE: f64 = 50.0;

/// How much a read step counts, relative to a decode step. A read uses nearly all experts, and one
/// upload serves many of its rows, so it gains less from the cache.
const READ_WEIGHT: f64 = 1.0 / 16.0;

/// At first, one use of an expert adds 2 to this power to its heat (its measure of recent use), so
/// that heats can be integers. Later uses add more. When that amount has grown to its square, all
/// heats are scaled down.
const PRECISION: u32 = 20;

#[derive(Clone, Debug)]
pub(super) struct Heat {
    by_expert: Vec<u64>,
    /// How much is added to an expert's heat, its score of recent use, when a decode step uses it
    /// now.
    worth: f64,
    /// The fraction by which `worth` grows with each layer of a decode step, so that recent uses of
    /// an expert count for more than old ones.
    growth: f64,
}

impl Heat {
    pub(super) fn new(layers: u32, experts: usize) -> Self {
        let growth = LN_2 / HALF_LIFE / f64::from(layers.max(1));
        Self { by_expert: vec![0; experts], worth: f64::from(1 << PRECISION), growth }
    }

    pub(super) fn of(&self, expert: usize) -> u64 {
        self.by_expert[expert]
    }

    /// Adds to the heats (the scores of recent use) of one layer's experts. `first` is the index of
    /// the layer's first expert among all experts, and `rows` says how many rows each of the
    /// layer's experts got.
    pub(super) fn note(&mut self, lane: Lane, first: usize, rows: &[u32]) {
        let heats = self.by_expert[first..].iter_mut().zip(rows);
        match lane {
            // A decode step's miss costs the same for one row as for many, so an expert gains the
            // same heat however many rows it got.
            Lane::Decode => {
                let worth = self.worth as u64;
                heats.for_each(|(heat, &rows)| *heat += worth * u64::from(rows > 0));
                self.worth *= 1.0 + self.growth;
            }
            // A read adds to each expert's heat in proportion to the expert's rows, as a share of
            // the busiest expert's rows.
            Lane::Read => {
                let busiest = rows.iter().copied().fold(1, u32::max);
                let per_row = self.worth * READ_WEIGHT / f64::from(busiest);
                heats.for_each(|(heat, &rows)| *heat += (per_row * f64::from(rows)) as u64);
                self.worth *= 1.0 + self.growth * READ_WEIGHT;
            }
        }
    }

    /// Scales every expert's heat (its count of recent uses) down, if the amount that one use adds
    /// has grown large. Returns whether it did so.
    pub(super) fn rescale(&mut self) -> bool {
        let unit = f64::from(1 << PRECISION);
        let is_due = self.worth > unit * unit;
        if is_due {
            self.worth /= unit;
            self.by_expert.iter_mut().for_each(|heat| *heat >>= PRECISION);
        }
        is_due
    }
}
