//! Products with weights. A task keeps one strip, the weights of `STRIP` outputs, in the
//! processor's cache, and multiplies many rows by it.

use std::ops::Range;

use parking_lot::MutexGuard;

use super::Machine;
use crate::grid::{Grid, Hidden, Operand};
use crate::kernels::{
    Ahead, BATCH, BatchSums, CHUNK, Chunk, Coded, Panels, STRIP, TILE, Tile, tiles,
};
use crate::memory::{Disjoint, Memory};
use crate::weights::{Matrix, Strip};

/// The most rows in one task.
const ROW_BLOCK: usize = 48 * TILE;

/// An operand that is ready for a product. If the weights are quantised, `chunks` hold its rows
/// rounded to whole numbers.
pub struct Input<'a> {
    grid: &'a Grid,
    chunks: MutexGuard<'a, Memory<Chunk>>,
}

impl Machine {
    /// `out = x · Wᵀ`, or `out = silu(x · Gateᵀ) * (x · Upᵀ)` if the matrix is gated.
    pub fn matmul(&self, x: &Operand, rows: usize, weights: &Matrix, out: &mut Operand) {
        let out = out.0.disjoint();
        self.product(x, rows, weights, |row, columns, sums| {
            if weights.is_gated() {
                self.kernels.gate(sums);
            }
            // SAFETY: `product` calls this once for each row and each strip (a range of output
            // columns), so the parts of `out` don't overlap.
            let words = unsafe { out.part(row, self.kernels.words(columns.clone())) };
            self.kernels.narrow(&sums[..columns.len()], words);
        });
    }

    /// `sum += scale * x · Wᵀ`.
    pub fn matmul_add(
        &self,
        x: &Operand,
        rows: usize,
        weights: &Matrix,
        scale: f32,
        sum: &mut Hidden,
    ) {
        let out = sum.disjoint();
        self.product(x, rows, weights, |row, columns, sums| {
            // SAFETY: `product` calls this once for each row and strip, so the parts don't overlap.
            let out = unsafe { out.part(row, columns) };
            out.iter_mut().zip(sums).for_each(|(out, sum)| *out += scale * *sum);
        });
    }

    /// `out = scale * x · Wᵀ`, in f32 and with no gap between rows.
    pub fn scores(&self, x: &Operand, rows: usize, weights: &Matrix, scale: f32, out: &mut [f32]) {
        let out = Disjoint::new(out, weights.size.0);
        self.product(x, rows, weights, |row, columns, sums| {
            // SAFETY: `product` calls this once for each row and strip, so the parts don't overlap.
            let out = unsafe { out.part(row, columns) };
            out.iter_mut().zip(sums).for_each(|(out, sum)| *out = scale * *sum);
        });
    }

    /// Multiplies every row by every strip (the weights of up to `STRIP` outputs), and calls
    /// `sink(row, columns, sums)` once with each result.
    fn product(
        &self,
        x: &Operand,
        rows: usize,
        weights: &Matrix,
        sink: impl Fn(usize, Range<usize>, &mut [f32; STRIP]) + Sync,
    ) {
        let x = &self.input(x, 0..rows, weights);
        // A matrix with few outputs, such as a router, has too few strips (sets of `STRIP` outputs)
        // to occupy all threads, so the rows of `x` are cut into more blocks.
        let wanted = (4 * self.pool.threads()).div_ceil(weights.strips);
        let row_blocks = rows.div_ceil(ROW_BLOCK).max(wanted.min(rows / (4 * TILE)));
        self.pool.run(row_blocks * weights.strips, |task, _| {
            let (row_block, strip) = (task / weights.strips, task % weights.strips);
            let (first, end) = (rows * row_block / row_blocks, rows * (row_block + 1) / row_blocks);
            let strips = [strip, (strip + 1) % weights.strips].map(|strip| weights.strip(0, strip));
            let columns = weights.columns(strip);
            let take = |row, sums: &mut _| sink(row, columns.clone(), sums);
            self.sweep(x, first..end, |row| row, strips, take);
        });
    }

    /// Prepares some `rows` of an operand for a product with `weights`. If the weights are
    /// quantised, this rounds the rows to whole numbers.
    pub(super) fn input<'a>(
        &self,
        Operand(grid, chunks): &'a Operand,
        rows: Range<usize>,
        weights: &Matrix,
    ) -> Input<'a> {
        let mut chunks = chunks.lock();
        if weights.has_codes() {
            let out = Disjoint::new(&mut chunks, grid.width() / CHUNK);
            // SAFETY: each row is given to one task.
            self.by_rows(rows, |row, _| self.kernels.round(grid.row(row), unsafe { out.row(row) }));
        }
        Input { grid, chunks }
    }

    /// For each of `items`, multiplies row `source(item)` of `x` by the first of `strips`, and
    /// hands the sums to `sink`. Meanwhile it prefetches the second strip, which this thread will
    /// probably need next.
    pub(super) fn sweep(
        &self,
        x: &Input<'_>,
        items: Range<usize>,
        source: impl Fn(usize) -> usize,
        strips: [Strip<'_>; 2],
        sink: impl FnMut(usize, &mut [f32; STRIP]),
    ) {
        match strips {
            [Strip::Coded(strip), Strip::Coded(next)] | [Strip::Coded(strip @ next), _] => {
                self.sweep_coded(&x.chunks, items, source, [strip, next], sink);
            }
            [Strip::Bf16(strip), Strip::Bf16(next)] | [Strip::Bf16(strip @ next), _] => {
                self.sweep_bf16(x.grid, items, source, [strip, next], sink);
            }
        }
    }

    fn sweep_coded(
        &self,
        x: &[Chunk],
        items: Range<usize>,
        source: impl Fn(usize) -> usize,
        strips: [Coded<'_>; 2],
        mut sink: impl FnMut(usize, &mut [f32; STRIP]),
    ) {
        let each = strips[0].inputs / CHUNK;
        let mut rows: [&[Chunk]; BATCH] = [&[]; BATCH];
        let mut batch_sums = BatchSums::EMPTY;
        for batch in tiles(items, BATCH) {
            for (row, item) in rows.iter_mut().zip(batch.clone()) {
                *row = &x[source(item) * each..][..each];
            }
            let sums = self.kernels.multiply_coded(&rows[..batch.len()], strips, &mut batch_sums);
            batch.zip(sums).for_each(|(item, sums)| sink(item, sums));
        }
    }

    fn sweep_bf16(
        &self,
        x: &Grid,
        items: Range<usize>,
        source: impl Fn(usize) -> usize,
        [panels, next]: [Panels<'_>; 2],
        mut sink: impl FnMut(usize, &mut [f32; STRIP]),
    ) {
        let mut sums = [[0.0; STRIP]; TILE];
        let tiles = tiles(items.clone(), TILE);
        let count = tiles.len();
        for (number, tile) in tiles.enumerate() {
            let mut rows: [&[f32]; TILE] = [&[]; TILE];
            rows.iter_mut().zip(tile.clone()).for_each(|(row, item)| *row = x.row(source(item)));
            // With one or two rows, memory is the bottleneck. Prefetching the next strip of
            // weights, which another thread may take, would waste bandwidth. So in that case this
            // prefetches within the current strip.
            let ahead = if items.len() <= 2 {
                Ahead::within(panels)
            } else {
                Ahead::share_of(next, number, count)
            };
            let (rows, out) = (&rows[..tile.len()], sums.as_flattened_mut());
            self.kernels.multiply(Tile { rows, panels, ahead, out, stride: STRIP, resume: false });
            tile.zip(&mut sums).for_each(|(item, sums)| sink(item, sums));
        }
    }
}
