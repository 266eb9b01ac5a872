//! Routes rows to experts.

use laneway_device::slots::Placed;
use laneway_device::{ExpertShape, Result, Shape, check};
use laneway_kernels::{CHOOSE_ROWS, Kernel};

use super::launcher::{Launcher, arguments};
use super::product::{Lists, Out, Product};
use crate::buffers::{Grid, Room, padded};
use crate::handles::Buffer;
use crate::layout::Layout;
use crate::{Experts, Matrix, Operand};

/// Experts that are multiplied together, and where they lie.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    pub slab: &'a Buffer,
    pub layout: Layout,
    /// For the first of the two matmuls.
    pub lists: Lists<'a>,
    /// Its experts, unless it has them all, each in the slot of its own number.
    pub placed: Option<&'a [Placed]>,
}

impl Window<'_> {
    pub fn experts(&self) -> Vec<u32> {
        let all = || (0..self.lists.experts as u32).collect();
        self.placed.map_or_else(all, |placed| placed.iter().map(|it| it.expert).collect())
    }

    /// The slot of one of its experts.
    pub fn slot(&self, expert: u32) -> usize {
        let placed = self.placed.into_iter().flatten().find(|it| it.expert == expert);
        placed.map_or(expert, |it| it.slot) as usize
    }
}

/// A step's routes, and a row for each between the experts' matmuls and after them.
#[derive(Debug)]
pub struct Routes {
    pub shape: ExpertShape,
    scores: Grid<4>,
    pub weights: Buffer,
    pub counts: Buffer,
    pub lists: Buffer,
    pub inner: Grid<2>,
    pub results: Grid<2>,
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

    /// The window of a whole layer of resident `experts`, for `rows` rows.
    pub fn whole<'a>(&'a self, rows: usize, experts: &'a Experts) -> Result<Window<'a>> {
        let Experts { count, layout, ref buffer } = *experts;
        check::equal("the number of experts", count, self.shape.count)?;
        Ok(Window { slab: buffer, layout, lists: self.lists(rows, layout.size()), placed: None })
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
}
