//! How much a read and a decode step slow each other while they share a device.

use laneway_core::Lane;
use serde::{Deserialize, Serialize};

/// A profile's `[sharing]`: for each lane, how many times longer its step takes beside the other's.
///
/// Each grid has a line for each of `rows` and a column for each of `streams`. Kernels change at
/// certain heights, so a read takes the first line that it fits, and only the columns are
/// interpolated. One more line is for a read that does nothing but attention, whose long kernels
/// keep a decode step waiting.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Sharing {
    pub(crate) rows: Vec<u32>,
    pub(crate) streams: Vec<u32>,
    pub(crate) read: Vec<Vec<f64>>,
    pub(crate) decode: Vec<Vec<f64>>,
}

/// What decides how much a step slows the other lane, and is slowed by it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bulk {
    pub(crate) rows: u32,
    /// The share of the step's computing that is attention.
    pub(crate) attention: f64,
}

impl Sharing {
    /// How many times longer `lane`'s step takes, while `read` and `decode` run together.
    pub(crate) fn slowdown(&self, lane: Lane, read: Bulk, decode: Bulk) -> f64 {
        let grid = if lane == Lane::Read { &self.read } else { &self.decode };
        let cells = self.cells(lane, read, decode).into_iter();
        cells.map(|(line, column, weight)| weight * grid[line][column].ln()).sum::<f64>().exp()
    }

    /// The line, column and weight of each cell of `lane`'s grid that applies. The slowdown is
    /// their weighted geometric mean.
    pub(crate) fn cells(&self, lane: Lane, read: Bulk, decode: Bulk) -> [(usize, usize, f64); 4] {
        let line = self.rows.partition_point(|&most| most < read.rows).min(self.rows.len() - 1);
        // Decode steps hold back the rest of a read far more than its attention. So they spend
        // less of their time beside attention than its share of the read alone suggests.
        let attending = if lane == Lane::Read { read.attention } else { read.attention.powi(3) };

        let above = self.streams.partition_point(|&streams| streams <= decode.rows);
        let (left, right) = (above.saturating_sub(1), above.min(self.streams.len() - 1));
        let octaves = |streams: u32| (f64::from(streams) / f64::from(self.streams[left])).log2();
        let across =
            if left < right { octaves(decode.rows) / octaves(self.streams[right]) } else { 0.0 };
        [
            (line, left, (1.0 - attending) * (1.0 - across)),
            (line, right, (1.0 - attending) * across),
            (self.rows.len(), left, attending * (1.0 - across)),
            (self.rows.len(), right, attending * across),
        ]
    }
}
