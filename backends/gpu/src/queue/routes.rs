//! Routes rows to experts and runs them.

use laneway_device::{ExpertShape, Result, Shape, check};
use laneway_kernels::{CHOOSE_ROWS, Kernel};

use super::launcher::{Launcher, arguments};
use super::product::{Lists, Out, Product, Weights};
use crate::buffers::{Grid, Room, padded};
use crate::handles::Buffer;
use crate::layout::Layout;
use crate::{Experts, Hidden, Matrix, Operand};

/// Experts that are multiplied together, and where they lie.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    pub slab: &'a Buffer,
    pub layout: Layout,
    /// For the first of the two matmuls.
    pub lists: Lists<'a>,
}

/// A step's routes, and a row for each between the experts' matmuls and after them.
#[derive(Debug)]
pub struct Routes {
    pub shape: ExpertShape,
    scores: Grid<4>,
    weights: Buffer,
    pub counts: Buffer,
    lists: Buffer,
    inner: Grid<2>,
    results: Grid<2>,
}

impl Routes {
    pub fn new(
        room: &mut Room<'_>,
        model: &Shape,
        shape: ExpertShape,
        rows: usize,
    ) -> Result<Self> {
        const PURPOSE: &str = "routes to experts";
        let routes = rows * shape.per_row;
        Ok(Self {
            shape,
            scores: Grid::within(room, PURPOSE, rows, shape.count)?,
            weights: room.take(PURPOSE, &[routes, 4])?,
            counts: room.take(PURPOSE, &[shape.count, 4])?,
            lists: room.take(PURPOSE, &[shape.count, rows, 4])?,
            inner: Grid::within(room, PURPOSE, routes, model.inner)?,
            results: Grid::within(room, PURPOSE, routes, model.width)?,
        })
    }

    /// The bytes that [`new`](Self::new) takes for each row.
    pub fn row_size(model: &Shape, ExpertShape { count, per_row }: ExpertShape) -> usize {
        4 * (padded(count) + count)
            + per_row * (4 + 2 * (padded(model.inner) + padded(model.width)))
    }

    /// All the routes of `rows` rows, for experts that lie `stride` bytes apart in their own order.
    pub fn lists(&self, rows: usize, stride: usize) -> Lists<'_> {
        let ExpertShape { count, per_row } = self.shape;
        Lists {
            counts: &self.counts,
            lists: &self.lists,
            experts: count,
            per_row,
            fan: per_row,
            slots: None,
            stride,
            active: count,
            routes: rows * per_row,
        }
    }

    pub fn choose(
        &self,
        launcher: &Launcher,
        rows: usize,
        x: &Operand,
        router: &Matrix,
    ) -> Result<()> {
        let Self { shape, scores, weights, counts, lists, .. } = self;
        let out = Out::Scores(scores, 1.0);
        Product { rows, x: &x.0, weights: router.into(), out }.run(launcher)?;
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
        check::equal("the number of experts", experts.count, self.shape.count)?;
        let lists = self.lists(rows, experts.layout.size());
        let window = Window { slab: &experts.buffer, layout: experts.layout, lists };
        // SAFETY: the routes are those of `rows` rows among these experts, which all have slots.
        unsafe { self.multiply(launcher, rows, x, window)? };
        self.combine(launcher, rows, scale, sum)
    }

    /// Takes each route of a window through its expert, into its own row of the results.
    ///
    /// # Safety
    ///
    /// The window must list routes of `rows` rows, and its experts' slots lie within its slab.
    pub unsafe fn multiply(
        &self,
        launcher: &Launcher,
        rows: usize,
        x: &Operand,
        Window { slab: buffer, layout, lists }: Window<'_>,
    ) -> Result<()> {
        let Layout { inner, width } = layout;
        let weights = Weights { buffer, at: 0, outputs: 2 * inner, inputs: width };
        let gated = Product { rows, x: &x.0, weights, out: Out::Gate(&self.inner) };
        let weights = Weights { buffer, at: layout.down_at(), outputs: width, inputs: inner };
        let down = Product { rows, x: &self.inner, weights, out: Out::Store(&self.results) };
        // SAFETY: by the caller's promise.
        unsafe {
            gated.run_routed(launcher, Some(lists))?;
            down.run_routed(launcher, Some(Lists { fan: 1, ..lists }))
        }
    }

    /// Adds each row's results to `sum`, in the order of its choices.
    pub fn combine(
        &self,
        launcher: &Launcher,
        rows: usize,
        scale: f32,
        sum: &Hidden,
    ) -> Result<()> {
        let (per_row, width) = (self.shape.per_row, self.results.width);
        let results = self.results.holding(launcher.context(), rows * per_row, width)?;
        let sum = sum.0.holding(launcher.context(), rows, width)?;
        let arguments = arguments![results, &self.weights, per_row, scale, sum, padded(width)];
        // SAFETY: `sum` holds the rows, and there are as many weights as results.
        unsafe { launcher.launch(Kernel::Combine, rows, arguments) }
    }
}
