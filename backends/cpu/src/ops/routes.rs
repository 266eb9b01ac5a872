//! Routing: chooses each row's experts, lists each expert's rows, and holds the scratch memory that
//! running the experts needs.

use std::ops::Range;

use laneway_device::groups::ExpertMatmul;
use laneway_device::slots::RowRoom;
use laneway_device::{Batching, Bytes, ExpertShape, Result};

use super::Machine;
use crate::arena::ALIGNMENT;
use crate::grid::Operand;
use crate::memory::{Disjoint, Heap, Memory};
use crate::weights::Matrix;

/// How many rows `Routes::inner` needs when `rows` rows go through the experts at once. Only sorted
/// groups add padding.
fn inner_rows(batching: &Batching, rows: usize, shape: ExpertShape) -> usize {
    match batching.matmul {
        ExpertMatmul::Auto => rows * shape.per_row,
        _ => batching.room(rows, shape),
    }
}

/// A queue's routes. A route is one row's choice of one expert, numbered `row * per_row + choice`.
/// A tall step's rows go through the experts in several rounds, and rows are counted from the first
/// of the current round.
pub struct Routes {
    pub shape: ExpertShape,
    /// The most rows that can be routed.
    pub rows: usize,
    pub(super) batching: Batching,
    scores: Memory<f32>,
    /// Each row's experts and their weights.
    pub(super) chosen: Memory<u32>,
    pub(super) weights: Memory<f32>,
    /// The current round: the step's rows that are going through the experts now.
    pub(super) round: Range<usize>,
    /// The routes of the rows in `round`, sorted by expert and then by row.
    pub(super) sorted: Memory<u32>,
    /// Each expert's part of `sorted`.
    pub(super) lists: Vec<Range<usize>>,
    /// Each route's `silu(gate) * up`, which is the input of the down matmul.
    pub(super) inner: Operand,
    /// Each route's result, kept until `combine` adds it. This is used only with an expert cache or
    /// an `ExpertMatmul` other than `Auto`, where experts may run out of order.
    pub(super) results: Memory<f32>,
}

impl Routes {
    /// Allocates the routes' buffers for steps of up to `rows` rows, of which at most `round` go
    /// through the experts at once.
    pub fn new(
        heap: &Heap,
        shape: ExpertShape,
        batching: &Batching,
        rows: usize,
        round: usize,
    ) -> Result<Self> {
        let (purpose, routes) = ("routes to experts", rows.min(round) * shape.per_row);
        let inner_rows = inner_rows(batching, rows.min(round), shape);
        Ok(Self {
            shape,
            rows,
            batching: batching.clone(),
            scores: heap.sparse(purpose, &[rows, shape.count])?,
            chosen: heap.sparse(purpose, &[rows, shape.per_row])?,
            weights: heap.sparse(purpose, &[rows, shape.per_row])?,
            round: 0..0,
            sorted: heap.sparse(purpose, &[routes])?,
            lists: vec![0..0; shape.count],
            inner: Operand::new(heap, purpose, inner_rows, shape.inner)?,
            results: heap.sparse(purpose, &[routes, shape.width])?,
        })
    }

    /// The memory that [`new`](Self::new) takes from borrowed expert slots, when all of a step's
    /// rows go through the experts at once.
    pub fn room(shape: ExpertShape, batching: &Batching) -> RowRoom {
        let words = shape.count + shape.per_row * (3 + shape.width);
        let inner = inner_rows(batching, 1, shape) * Operand::row_size(shape.inner);
        RowRoom { per_row: Bytes::of(4 * words + inner), fixed: Bytes::of(6 * ALIGNMENT) }
    }

    /// Starts a `round`, and groups its routes by expert with a counting sort.
    pub fn list(&mut self, round: Range<usize>) {
        let per_row = self.shape.per_row;
        let chosen = &self.chosen[round.start * per_row..round.end * per_row];
        self.round = round;
        self.lists.fill(0..0);
        chosen.iter().for_each(|&expert| self.lists[expert as usize].end += 1);
        let mut start = 0;
        for list in &mut self.lists {
            start += std::mem::replace(list, start..start).end;
        }
        for (route, &expert) in (0..).zip(chosen) {
            let list = &mut self.lists[expert as usize];
            self.sorted[list.end] = route;
            list.end += 1;
        }
    }

    /// How many rows go to each expert, among those that are going through the experts now
    /// (`round`).
    pub fn counts(&self) -> impl Iterator<Item = usize> {
        self.lists.iter().map(Range::len)
    }
}

/// Fills `chosen` with the experts that have the highest `scores`, the lower index first on a tie,
/// and `weights` with their softmax. The softmax is over the chosen scores if `renormalise` is set,
/// and otherwise over all scores.
fn choose(scores: &[f32], renormalise: bool, chosen: &mut [u32], weights: &mut [f32]) {
    let mut kept = 0;
    for (expert, &score) in (0..).zip(scores) {
        let mut place = kept;
        while place > 0 && score > weights[place - 1] {
            if place < chosen.len() {
                (chosen[place], weights[place]) = (chosen[place - 1], weights[place - 1]);
            }
            place -= 1;
        }
        if place < chosen.len() {
            (chosen[place], weights[place]) = (expert, score);
        }
        kept = chosen.len().min(kept + 1);
    }
    let highest = weights[0];
    weights.iter_mut().for_each(|weight| *weight = (*weight - highest).exp());
    let total: f32 = match renormalise {
        true => weights.iter().sum(),
        false => scores.iter().map(|score| (score - highest).exp()).sum(),
    };
    weights.iter_mut().for_each(|weight| *weight /= total);
}

impl Machine {
    /// Chooses the experts and their weights for each of the first `rows` rows of `x`.
    pub fn route(
        &self,
        x: &Operand,
        rows: usize,
        router: &Matrix,
        renormalise: bool,
        routes: &mut Routes,
    ) {
        let ExpertShape { count, per_row, .. } = routes.shape;
        self.scores(x, rows, router, 1.0, &mut routes.scores);
        let chosen = Disjoint::new(&mut routes.chosen, per_row);
        let weights = Disjoint::new(&mut routes.weights, per_row);
        self.by_rows(0..rows, |row, _| {
            // SAFETY: each row is given to one task.
            let (chosen, weights) = unsafe { (chosen.row(row), weights.row(row)) };
            choose(&routes.scores[row * count..][..count], renormalise, chosen, weights);
        });
    }
}
