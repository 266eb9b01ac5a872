//! Launches one matmul, with the tile that suits its size.

use std::marker::PhantomData;

use laneway_device::Result;
use laneway_kernels::{Epilogue, Extent, MatmulArgs, QuantisedTile, ROW_BLOCK, Tile, shares};

use super::launcher::{Launcher, Order};
use crate::Matrix;
use crate::buffers::{Grid, padded};
use crate::handles::Buffer;
use crate::packed::{PackedRange, PlainTail};

/// Where the results go.
#[derive(Clone, Copy)]
pub enum Out<'a> {
    Store(&'a Grid<2>),
    Gate(&'a Grid<2>),
    /// The results are scaled, and added to the grid.
    Add(&'a Grid<4>, f32),
    /// The results are scaled by this factor, and stored in rows without padding.
    Scores(&'a Grid<4>, f32),
}

/// A matrix within a buffer. For experts, it is the matrix in the first expert slot.
#[derive(Clone, Copy)]
pub struct MatrixView<'a> {
    pub buffer: &'a Buffer,
    /// The matrix's offset in the buffer, in bytes.
    pub at: usize,
    pub outputs: usize,
    pub inputs: usize,
    /// The ranges of rows that are quantised. The list is empty if the matrix is in bf16.
    pub ranges: &'a [PackedRange],
}

impl<'a> From<&'a Matrix> for MatrixView<'a> {
    fn from(Matrix { stored, ranges }: &'a Matrix) -> Self {
        let (outputs, inputs) = stored.size();
        Self { buffer: &stored.buffer, at: 0, outputs, inputs, ranges }
    }
}

/// Some or all of a step's routes, listed by expert. A field that holds the address of a list is 0
/// if that list is absent.
#[derive(Clone, Copy, Default)]
pub struct Lists<'a> {
    /// The address of each expert's count of routes. An expert that these lists leave out has a
    /// count of zero.
    pub counts: u64,
    /// The address of the experts' lists of routes.
    pub lists: u64,
    pub experts: usize,
    pub per_row: usize,
    /// How many consecutive routes share a row of the input.
    pub fan: usize,
    /// The address of a list that gives each expert's expert slot. If the address is 0, expert `n`
    /// is in slot `n`.
    pub slots: u64,
    /// The bytes from one expert slot to the next.
    pub stride: usize,
    /// Upper bounds on how many experts have routes, and on how many routes there are in all.
    pub active: usize,
    pub routes: usize,
    /// Borrows the buffers at those addresses, so that nothing frees or refills them meanwhile.
    pub buffers: PhantomData<&'a Buffer>,
}

/// `x · Wᵀ` for a step of `rows` rows.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub rows: usize,
    pub x: &'a Grid<2>,
    pub weights: MatrixView<'a>,
    pub out: Out<'a>,
}

impl Product<'_> {
    /// Multiplies every row by a single matrix.
    pub fn run(self, launcher: &Launcher) -> Result<()> {
        // SAFETY: the product waits for the previous kernel.
        unsafe { self.run_in(Order::After, launcher) }
    }

    /// Multiplies every row by a single matrix, in this `order` with the previous kernel.
    ///
    /// # Safety
    ///
    /// The product must meet the conditions of the `order`.
    pub unsafe fn run_in(self, order: Order, launcher: &Launcher) -> Result<()> {
        let all = Lists {
            experts: 1,
            per_row: 1,
            fan: 1,
            active: 1,
            routes: self.rows,
            ..Lists::default()
        };
        // SAFETY: `all` has no lists of routes, so the kernel just multiplies each row once by the
        // one matrix.
        unsafe { self.launch(order, launcher, all) }
    }

    /// Multiplies each route's row of `x` by its expert's matrix, into the route's own row of
    /// results.
    ///
    /// # Safety
    ///
    /// The lists must hold the routes of `rows` rows. The weights' buffer must have a slot for each
    /// expert that has routes.
    pub unsafe fn run_routed(self, launcher: &Launcher, lists: Lists<'_>) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe { self.launch(Order::After, launcher, lists) }
    }

    /// # Safety
    ///
    /// As for both [`run_in`](Self::run_in) and [`run_routed`](Self::run_routed).
    unsafe fn launch(self, order: Order, launcher: &Launcher, lists: Lists<'_>) -> Result<()> {
        let (context, rows) = (launcher.context(), self.rows);
        let MatrixView { buffer, at, outputs, inputs, ranges } = self.weights;
        let Lists { counts, lists, experts, per_row, fan, slots, stride, active, routes, .. } =
            lists;
        let results = rows * per_row;
        let x = self.x.holding(context, results / fan, inputs)?;
        let (epilogue, out, columns, scale) = match self.out {
            Out::Store(out) => {
                (Epilogue::Store, out.holding(context, results, outputs)?, padded(outputs), 1.0)
            }
            Out::Gate(out) => {
                let inner = outputs / 2;
                (Epilogue::Gate, out.holding(context, results, inner)?, 2 * padded(inner), 1.0)
            }
            Out::Add(out, scale) => {
                (Epilogue::Add, out.holding(context, results, outputs)?, padded(outputs), scale)
            }
            Out::Scores(out, scale) => {
                (Epilogue::Scores, out.holding(context, results, outputs)?, outputs, scale)
            }
        };
        let arguments = MatmulArgs {
            x,
            weights: buffer.address_in(context)? + at as u64,
            out,
            rows: rows as i32,
            depth: padded(inputs) as i32,
            columns: columns as i32,
            epilogue: epilogue as i32,
            scale,
            counts,
            lists,
            experts: experts as i32,
            fan: fan as i32,
            slots,
            stride: stride as u64,
            first_column: 0,
            row_blocks: 0,
            alongside: order as i32,
        };
        let (dialect, multiprocessors) =
            (context.card.dialect, launcher.stream().multiprocessors());
        if ranges.is_empty() {
            let extent = Extent { rows: routes, matrices: active, columns };
            let tile = Tile::choose(dialect, extent, multiprocessors);
            let blocks = tile.blocks(extent, multiprocessors);
            // SAFETY: `x` and `out` are large enough for their rows, the weights are padded to
            // whole tiles, and the caller guarantees that the lists of routes are valid.
            return unsafe { launcher.launch_kernel(tile.kernel, None, blocks, arguments) };
        }
        let tile = QuantisedTile::choose(dialect, routes, active);
        ranges.iter().try_for_each(|&PackedRange { packing, at, first, rows: stored }| {
            let count = stored.min(columns - first).div_ceil(ROW_BLOCK);
            let blocks = shares(routes, active, tile.rows) * count;
            let arguments = MatmulArgs {
                weights: arguments.weights + at as u64,
                first_column: first as i32,
                row_blocks: count as i32,
                ..arguments
            };
            // SAFETY: as for the launch above with weights in bf16, and the packed range has at
            // least `count` row blocks.
            unsafe { launcher.launch_kernel(tile.kernel, Some(packing), blocks, arguments) }
        })?;
        let Some(PlainTail { at, first, .. }) = PlainTail::after(ranges, (outputs, inputs)) else {
            return Ok(());
        };
        let extent = Extent { rows: routes, matrices: active, columns: columns - first };
        let (tile, weights) =
            (Tile::thin(dialect, extent, multiprocessors), arguments.weights + at as u64);
        let (first_column, alongside) = (first as i32, Order::Alongside as i32);
        let arguments = MatmulArgs { weights, first_column, alongside, ..arguments };
        // SAFETY: as for the launches above, which wait for their predecessors, and write other columns.
        unsafe {
            launcher.launch_kernel(
                tile.kernel,
                None,
                tile.blocks(extent, multiprocessors),
                arguments,
            )
        }
    }
}
