//! Routes rows to experts.

use laneway_device::slots::Placed;
use laneway_device::{ExpertShape, Result};
use laneway_kernels::{CHOOSE_ROWS, ChooseArgs};

use super::launcher::Launcher;
use super::product::{Lists, Out, Product};
use crate::buffers::{Arena, Grid, padded};
use crate::handles::Buffer;
use crate::layout::ExpertLayout;
use crate::{Experts, Matrix, Operand};

/// A window: the experts that are multiplied in one go, and where their weights lie.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    pub slab: &'a Buffer,
    pub layout: ExpertLayout,
    /// The routes, as the gated matmul takes them.
    pub lists: Lists<'a>,
    /// The window's experts and their slots. `None` means all of the layer's, in the order of their
    /// numbers.
    pub placed: Option<&'a [Placed]>,
}

impl Window<'_> {
    pub fn experts(&self) -> Vec<u32> {
        let all = || (0..self.lists.experts as u32).collect();
        self.placed.map_or_else(all, |placed| placed.iter().map(|it| it.expert).collect())
    }

    /// The expert slot of one of the window's experts.
    pub fn slot(&self, expert: u32) -> usize {
        let placed = self.placed.into_iter().flatten().find(|it| it.expert == expert);
        placed.map_or(expert, |it| it.slot) as usize
    }
}

/// A step's routes. Each route has a row in `inner`, between the two matmuls, and a row in
/// `results`.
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
    /// How many buffers [`new`](Self::new) takes.
    pub const BUFFERS: usize = 6;

    pub fn new(arena: &mut Arena<'_>, shape: ExpertShape, rows: usize) -> Result<Self> {
        const PURPOSE: &str = "routes to experts";
        let routes = rows * shape.per_row;
        Ok(Self {
            shape,
            scores: Grid::within(arena, PURPOSE, rows, shape.count)?,
            weights: arena.take(PURPOSE, &[routes, 4])?,
            counts: arena.take(PURPOSE, &[shape.count, 4])?,
            lists: arena.take(PURPOSE, &[shape.count, rows, 4])?,
            inner: Grid::within(arena, PURPOSE, routes, shape.inner)?,
            results: Grid::within(arena, PURPOSE, routes, shape.width)?,
        })
    }

    /// The bytes that [`new`](Self::new) takes for each row.
    pub fn row_size(ExpertShape { count, per_row, width, inner }: ExpertShape) -> usize {
        4 * (padded(count) + count) + per_row * (4 + 2 * (padded(inner) + padded(width)))
    }

    /// All the routes of `rows` rows, for experts that lie in numerical order, `stride` bytes
    /// apart.
    pub fn lists(&self, rows: usize, stride: usize) -> Lists<'_> {
        let ExpertShape { count, per_row, .. } = self.shape;
        Lists {
            counts: self.counts.address(),
            lists: self.lists.address(),
            experts: count,
            per_row,
            fan: per_row,
            stride,
            active: count,
            routes: rows * per_row,
            ..Lists::default()
        }
    }

    /// The window of a whole layer of resident `experts`, for `rows` rows.
    pub fn whole<'a>(&'a self, rows: usize, experts: &'a Experts) -> Window<'a> {
        let Experts { layout, ref buffer } = *experts;
        Window { slab: buffer, layout, lists: self.lists(rows, layout.size()), placed: None }
    }

    /// The gated product and the down product that take `rows` rows of `x` through a window.
    pub fn products<'a>(
        &'a self,
        (x, rows): (&'a Operand, usize),
        Window { slab, layout, lists, .. }: &'a Window<'a>,
    ) -> [(Product<'a>, Lists<'a>); 2] {
        let ([gated, down], Self { inner, results, .. }) = (layout.matrices(slab), self);
        let gated = Product { rows, x, weights: gated, out: Out::Gate(inner) };
        let down = Product { rows, x: inner, weights: down, out: Out::Store(results) };
        [(gated, *lists), (down, Lists { fan: 1, ..*lists })]
    }

    /// Scores `rows` rows of `x` with the `router`.
    pub fn score(
        &self,
        launcher: &Launcher,
        rows: usize,
        x: &Operand,
        router: &Matrix,
    ) -> Result<()> {
        Product { rows, x, weights: router.into(), out: Out::Scores(&self.scores, 1.0) }
            .run(launcher)
    }

    /// Routes each of `rows` rows to the experts with its best [scores](Self::score).
    pub fn choose(&self, launcher: &Launcher, rows: usize, renormalise: bool) -> Result<()> {
        let Self { shape, scores, weights, counts, lists, .. } = self;
        let blocks = rows.div_ceil(CHOOSE_ROWS);
        let arguments = ChooseArgs {
            scores: scores.holding(launcher.context(), rows, shape.count)?,
            rows: rows as i32,
            experts: shape.count as i32,
            per_row: shape.per_row as i32,
            weights: weights.address(),
            counts: counts.address(),
            lists: lists.address(),
            renormalise: renormalise.into(),
        };
        // SAFETY: `scores` holds `rows` rows, and the other buffers were made for as many.
        unsafe {
            if blocks > 1 {
                launcher.stream().clear(counts.address(), shape.count * 4)?;
            }
            launcher.launch(blocks, arguments)
        }
    }
}
