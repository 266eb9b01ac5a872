//! Routes rows to experts and runs them. The host never learns a route.

use std::sync::Arc;

use laneway_device::{ExpertShape, Result, Shape, check};
use laneway_kernels::{CHOOSE_ROWS, Kernel};

use super::launcher::{Launcher, arguments};
use super::product::{Lists, Out, Product};
use crate::buffers::{Grid, padded};
use crate::handles::{Buffer, Context};
use crate::{Experts, Hidden, Matrix, Operand};

/// A step's routes, and a row for each between the experts' matmuls and after them.
#[derive(Debug)]
pub struct Routes {
    shape: ExpertShape,
    scores: Grid<4>,
    weights: Buffer,
    counts: Buffer,
    lists: Buffer,
    inner: Grid<2>,
    results: Grid<2>,
}

impl Routes {
    pub fn new(
        context: &Arc<Context>,
        model: &Shape,
        shape: ExpertShape,
        rows: usize,
    ) -> Result<Self> {
        const PURPOSE: &str = "routes to experts";
        let routes = rows * shape.per_row;
        Ok(Self {
            shape,
            scores: Grid::new(context, PURPOSE, rows, shape.count)?,
            weights: Buffer::zeroed(context, PURPOSE, &[routes, 4])?,
            counts: Buffer::zeroed(context, PURPOSE, &[shape.count, 4])?,
            lists: Buffer::zeroed(context, PURPOSE, &[shape.count, rows, 4])?,
            inner: Grid::new(context, PURPOSE, routes, model.inner)?,
            results: Grid::new(context, PURPOSE, routes, model.width)?,
        })
    }

    pub fn choose(
        &self,
        launcher: &Launcher,
        rows: usize,
        x: &Operand,
        router: &Matrix,
    ) -> Result<()> {
        let Self { shape, scores, weights, counts, lists, .. } = self;
        Product { rows, x: &x.0, weights: router, out: Out::Scores(scores, 1.0) }.run(launcher)?;
        let blocks = rows.div_ceil(CHOOSE_ROWS);
        let arguments =
            arguments![&scores.buffer, rows, shape.count, shape.per_row, weights, counts, lists];
        // SAFETY: the scores hold `rows` rows, and the other buffers were made for as many.
        unsafe {
            if blocks > 1 {
                launcher.stream().clear(counts.address(), shape.count * 4)?;
            }
            launcher.launch(Kernel::Choose, blocks, arguments)
        }
    }

    /// Adds the experts' results to `sum`.
    ///
    /// # Safety
    ///
    /// The last call of [`choose`](Self::choose) must have succeeded, for as many rows.
    pub unsafe fn follow(
        &self,
        launcher: &Launcher,
        rows: usize,
        x: &Operand,
        experts: &Experts,
        scale: f32,
        sum: &Hidden,
    ) -> Result<()> {
        let Self { weights, counts, lists, inner, results, .. } = self;
        let ExpertShape { count, per_row } = self.shape;
        check::equal("the number of experts", experts.count, count)?;
        let sum = sum.0.holding(launcher.context(), rows, results.width)?;

        let routes = |fan| Some(Lists { counts, lists, experts: count, per_row, fan });
        let gated = Product { rows, x: &x.0, weights: &experts.gated, out: Out::Gate(inner) };
        let down = Product { rows, x: inner, weights: &experts.down, out: Out::Store(results) };
        let stride = padded(results.width);
        let arguments = arguments![&results.buffer, weights, per_row, scale, sum, stride];
        // SAFETY: the routes are those of `rows` rows among `count` experts, and `sum` holds them.
        unsafe {
            gated.run_routed(launcher, routes(per_row))?;
            down.run_routed(launcher, routes(1))?;
            launcher.launch(Kernel::Combine, rows, arguments)
        }
    }
}
