//! How often each expert has been wanted of late.
//!
//! Old uses fade without being touched: each new one is worth a little more than the last. So a
//! heat only ever rises, except when all are scaled down together.

use std::f64::consts::LN_2;

use laneway_core::Lane;

/// After this many decode steps, a use counts for half.
const HALF_LIFE: f64 = 50.0;

/// What a read step weighs beside a decode step. A read sweeps over nearly all experts, and pays
/// for an absent one once for many rows.
const READ_WEIGHT: f64 = 1.0 / 16.0;

/// A use is worth between 2 to this power, and its square.
const PRECISION: u32 = 20;

#[derive(Clone, Debug)]
pub(super) struct Heat {
    by_expert: Vec<u64>,
    /// What a use is worth now.
    worth: f64,
    /// How much that grows with each layer of a decode step.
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

    /// Learns that a layer's experts, which start at `first`, have been given `rows`.
    pub(super) fn note(&mut self, lane: Lane, first: usize, rows: &[u32]) {
        // A decode's miss costs the same for one row as for many.
        let (weight, full) = match lane {
            Lane::Decode => (1.0, 1),
            Lane::Read => (READ_WEIGHT, rows.iter().copied().fold(1, u32::max)),
        };
        let per_row = self.worth * weight / f64::from(full);
        for (heat, &rows) in self.by_expert[first..].iter_mut().zip(rows) {
            if rows > 0 {
                *heat += (per_row * f64::from(rows.min(full))) as u64;
            }
        }
        self.worth *= 1.0 + self.growth * weight;
    }

    /// Scales every heat down if they have grown large. Returns whether it did.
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
