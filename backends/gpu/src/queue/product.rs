//! Checks and launches a matmul.

use laneway_device::Result;
use laneway_kernels::{Ending, Kernel, Tile};

use super::launcher::{Launcher, arguments};
use crate::Matrix;
use crate::buffers::{Grid, padded};
use crate::handles::Buffer;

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

/// A step's routes, listed by expert.
#[derive(Clone, Copy)]
pub struct Lists<'a> {
    pub counts: &'a Buffer,
    pub lists: &'a Buffer,
    pub experts: usize,
    pub per_row: usize,
    /// How many consecutive routes share a row of the input.
    pub fan: usize,
}

/// `x · Wᵀ` for a step of `rows` rows.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub rows: usize,
    pub x: &'a Grid<2>,
    pub weights: &'a Matrix,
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
    /// The lists must hold the routes of `rows` rows, and the weights that many experts.
    pub unsafe fn run_routed(self, launcher: &Launcher, routes: Option<Lists<'_>>) -> Result<()> {
        let (context, rows) = (launcher.context(), self.rows);
        let Matrix { outputs, inputs, .. } = *self.weights;
        let (counts, lists, experts, per_row, fan) = routes.map_or((0, 0, 1, 1, 1), |routes| {
            let Lists { counts, lists, experts, per_row, fan } = routes;
            (counts.address(), lists.address(), experts, per_row, fan)
        });
        let results = rows * per_row;
        let x = self.x.holding(context, results / fan, inputs)?;
        let weights = self.weights.buffer.address_in(context)?;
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
        let tile = Tile::choose(results, experts, columns, launcher.stream().multiprocessors());
        let (depth, ending) = (padded(inputs), ending as usize);
        let arguments = arguments![
            x, weights, out, rows, depth, columns, ending, scale, counts, lists, experts, fan
        ];
        let blocks = tile.blocks(results, experts, columns);
        // SAFETY: `x` and `out` hold their rows, the weights are padded to whole tiles, and the
        // caller answers for the lists.
        unsafe { launcher.launch(Kernel::Matmul(tile), blocks, arguments) }
    }
}
