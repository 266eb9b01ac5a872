//! Checks and launches a matmul.

use laneway_device::Result;
use laneway_kernels::{BAND_ROWS, BandHeight, Ending, Extent, Kernel, Tile, shares};

use super::launcher::{Launcher, arguments};
use crate::Matrix;
use crate::buffers::{Grid, padded};
use crate::handles::Buffer;
use crate::parts::Part;

/// Where the results go.
#[derive(Clone, Copy)]
pub enum Out<'a> {
    Store(&'a Grid<2>),
    Gate(&'a Grid<2>),
    /// Added, times a scale.
    Add(&'a Grid<4>, f32),
    /// Times a scale, in rows without padding.
    Scores(&'a Grid<4>, f32),
}

/// A matrix within a buffer. For experts, it is the one in the first slot.
#[derive(Clone, Copy)]
pub struct Weights<'a> {
    pub buffer: &'a Buffer,
    /// The byte at which it starts.
    pub at: usize,
    pub outputs: usize,
    pub inputs: usize,
    /// None, if it is in bf16.
    pub parts: &'a [Part],
}

impl<'a> From<&'a Matrix> for Weights<'a> {
    fn from(Matrix { stored, parts }: &'a Matrix) -> Self {
        let (outputs, inputs) = stored.size();
        Self { buffer: &stored.buffer, at: 0, outputs, inputs, parts }
    }
}

/// Some or all of a step's routes, listed by expert.
#[derive(Clone, Copy)]
pub struct Lists<'a> {
    /// How many routes each expert has. It is zero for those that are left out.
    pub counts: &'a Buffer,
    pub lists: &'a Buffer,
    pub experts: usize,
    pub per_row: usize,
    /// How many consecutive routes share a row of the input.
    pub fan: usize,
    /// Each expert's slot, unless that is its own number.
    pub slots: Option<&'a Buffer>,
    /// The bytes from one slot to the next.
    pub stride: usize,
    /// At most how many experts have routes, and how many they have in all.
    pub active: usize,
    pub routes: usize,
}

/// `x · Wᵀ` for a step of `rows` rows.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub rows: usize,
    pub x: &'a Grid<2>,
    pub weights: Weights<'a>,
    pub out: Out<'a>,
}

impl Product<'_> {
    /// Multiplies every row by the one matrix.
    pub fn run(self, launcher: &Launcher) -> Result<()> {
        // SAFETY: there are no lists to trust.
        unsafe { self.run_routed(launcher, None) }
    }

    /// Multiplies each route's row by its expert, into a row of its own.
    ///
    /// # Safety
    ///
    /// The lists must hold the routes of `rows` rows, and the weights a slot for each expert with any.
    pub unsafe fn run_routed(self, launcher: &Launcher, routes: Option<Lists<'_>>) -> Result<()> {
        let (context, rows) = (launcher.context(), self.rows);
        let Weights { buffer, at, outputs, inputs, parts } = self.weights;
        let (counts, lists, slots) = routes.map_or((0, 0, 0), |it| {
            (it.counts.address(), it.lists.address(), it.slots.map_or(0, Buffer::address))
        });
        let (experts, per_row, fan, stride) =
            routes.map_or((1, 1, 1, 0), |it| (it.experts, it.per_row, it.fan, it.stride));
        let (active, work) = routes.map_or((1, rows), |it| (it.active, it.routes));
        let results = rows * per_row;
        let x = self.x.holding(context, results / fan, inputs)?;
        let weights = buffer.address_in(context)? + at as u64;
        let (ending, out, columns, scale) = match self.out {
            Out::Store(out) => {
                (Ending::Store, out.holding(context, results, outputs)?, padded(outputs), 1.0)
            }
            Out::Gate(out) => {
                let inner = outputs / 2;
                (Ending::Gate, out.holding(context, results, inner)?, 2 * padded(inner), 1.0)
            }
            Out::Add(out, scale) => {
                (Ending::Add, out.holding(context, results, outputs)?, padded(outputs), scale)
            }
            Out::Scores(out, scale) => {
                (Ending::Scores, out.holding(context, results, outputs)?, outputs, scale)
            }
        };
        let (depth, ending) = (padded(inputs), ending as usize);
        if !parts.is_empty() {
            let height = BandHeight::choose(work, active);
            return parts.iter().try_for_each(|&Part { bands, at, first, rows: stored }| {
                let (weights, count) =
                    (weights + at as u64, stored.min(columns - first).div_ceil(BAND_ROWS));
                let arguments = arguments![
                    x, weights, out, rows, depth, columns, ending, scale, counts, lists, experts,
                    fan, slots, stride, first, count,
                ];
                let blocks =
                    shares(work, active, height.rows(launcher.context().card().dialect)) * count;
                // SAFETY: as below, and the part has that many bands.
                unsafe {
                    launcher.launch_for(bands, Kernel::MatmulBands(height), blocks, arguments)
                }
            });
        }
        let (dialect, multiprocessors) =
            (context.card().dialect, launcher.stream().multiprocessors());
        let extent = Extent { rows: work, matrices: active, columns };
        let tile = Tile::choose(dialect, extent, multiprocessors);
        let arguments = arguments![
            x, weights, out, rows, depth, columns, ending, scale, counts, lists, experts, fan,
            slots, stride,
        ];
        let blocks = tile.blocks(dialect, extent, multiprocessors);
        // SAFETY: `x` and `out` hold their rows, the weights are padded to whole tiles, and the
        // caller answers for the lists.
        unsafe { launcher.launch(Kernel::Matmul(tile), blocks, arguments) }
    }
}
