//! Routing, and the experts' products with the rows that were routed to them.

use std::ops::Range;

use laneway_device::{ExpertShape, Result, Shape};

use super::Machine;
use super::linear::{Input, columns};
use crate::grid::{Hidden, Operand};
use crate::kernels::{STRIP, TILE};
use crate::memory::{Disjoint, Heap, Memory};
use crate::weights::{Experts, GATED_STRIP, Gated, Matrix};

/// The most rows that go through the experts at once. It bounds the scratch memory.
const ROUND: usize = 1024;

/// A queue's routes, and the scratch memory for following them.
pub struct Routes {
    pub shape: ExpertShape,
    scores: Memory<f32>,
    /// Each row's experts and their weights.
    chosen: Memory<u32>,
    weights: Memory<f32>,
    /// One round's routes, as indices of `chosen`, by expert and then by row.
    sorted: Memory<u32>,
    /// Each expert that has rows in this round, and its part of `sorted`.
    groups: Vec<(usize, Range<usize>)>,
    /// The gated row of each route in `sorted`.
    inner: Operand,
}

impl Routes {
    pub fn new(heap: &Heap, model: &Shape, shape: ExpertShape, rows: usize) -> Result<Self> {
        let (purpose, round) = ("routes to experts", rows.min(ROUND) * shape.per_row);
        Ok(Self {
            shape,
            scores: heap.sparse(purpose, &[rows, shape.count])?,
            chosen: heap.sparse(purpose, &[rows, shape.per_row])?,
            weights: heap.sparse(purpose, &[rows, shape.per_row])?,
            sorted: heap.sparse(purpose, &[round])?,
            groups: Vec::with_capacity(shape.count),
            inner: Operand::new(heap, purpose, round, model.inner)?,
        })
    }

    /// Sorts the routes of `rows` by expert, by counting.
    fn group(&mut self, rows: Range<usize>) {
        let ExpertShape { count, per_row } = self.shape;
        let chosen = &self.chosen[rows.start * per_row..rows.end * per_row];
        self.groups.clear();
        self.groups.extend((0..count).map(|expert| (expert, 0..0)));
        chosen.iter().for_each(|&expert| self.groups[expert as usize].1.end += 1);
        let mut start = 0;
        for (_, group) in &mut self.groups {
            start += std::mem::replace(group, start..start).end;
        }
        for (route, &expert) in (0..).zip(chosen) {
            let group = &mut self.groups[expert as usize].1;
            self.sorted[group.end] = route;
            group.end += 1;
        }
        self.groups.retain(|(_, group)| !group.is_empty());
    }
}

/// Picks the highest `scores`, the lower index on a tie, and takes the softmax over them.
fn choose(scores: &[f32], chosen: &mut [u32], weights: &mut [f32]) {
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
    let total: f32 = weights.iter().sum();
    weights.iter_mut().for_each(|weight| *weight /= total);
}

impl Machine {
    /// Routes the first `rows` of `x`.
    pub fn route(&self, x: &Operand, rows: usize, router: &Matrix, routes: &mut Routes) {
        let ExpertShape { count, per_row } = routes.shape;
        self.scores(x, rows, router, 1.0, &mut routes.scores);
        let chosen = Disjoint::new(&mut routes.chosen, per_row);
        let weights = Disjoint::new(&mut routes.weights, per_row);
        self.by_rows(rows, |rows, _| {
            for row in rows {
                // SAFETY: each task has its own rows.
                let (chosen, weights) = unsafe { (chosen.row(row), weights.row(row)) };
                choose(&routes.scores[row * count..][..count], chosen, weights);
            }
        });
    }

    /// Adds each row's experts to `sum`, in the order of their indices.
    pub fn experts(
        &self,
        (x, rows): (&Operand, usize),
        experts: &Experts,
        routes: &mut Routes,
        scale: f32,
        sum: &mut Hidden,
    ) {
        let rounds = rows.div_ceil(ROUND);
        for round in 0..rounds {
            let rows = rows * round / rounds..rows * (round + 1) / rounds;
            routes.group(rows.clone());
            let x = &self.input(x, rows.clone(), &experts.gated.0);
            self.experts_up(x, rows.start, &experts.gated, routes);
            self.experts_down(rows, &experts.down, routes, scale, sum);
        }
    }

    /// A task is one strip of one expert.
    fn experts_up(&self, x: &Input<'_>, first: usize, Gated(weights): &Gated, routes: &mut Routes) {
        let (groups, sorted, per_row) = (&routes.groups, &*routes.sorted, routes.shape.per_row);
        let out = routes.inner.0.disjoint();
        let tasks = groups.len() * weights.strips;
        let strip_of =
            |task: usize| weights.strip(groups[task / weights.strips].0, task % weights.strips);
        self.pool.run(tasks, |task, _| {
            let group = groups[task / weights.strips].1.clone();
            let columns = columns(task % weights.strips, GATED_STRIP, weights.size.0);
            let source = |item: usize| first + sorted[item] as usize / per_row;
            self.sweep(x, group, source, [task, (task + 1) % tasks].map(strip_of), |item, sums| {
                // SAFETY: groups don't overlap, and each has one task for each strip.
                let words = unsafe { out.part(item, self.kernels.words(columns.clone())) };
                self.kernels.gate(sums);
                self.kernels.narrow(&sums[..columns.len()], words);
            });
        });
    }

    /// A task is one strip of every expert, for a band of rows. So one thread makes all the
    /// additions to a number, in a fixed order.
    fn experts_down(
        &self,
        rows: Range<usize>,
        weights: &Matrix,
        routes: &Routes,
        scale: f32,
        Hidden(sum): &mut Hidden,
    ) {
        let (groups, sorted, per_row) = (&routes.groups, &*routes.sorted, routes.shape.per_row);
        let route_weights = &routes.weights[rows.start * per_row..];
        let (x, out) =
            (&self.input(&routes.inner, 0..rows.len() * per_row, weights), sum.disjoint());
        // Each band reads all the weights again, so it must give an expert a few tiles of rows.
        let affordable = rows.len() * per_row / groups.len() / (4 * TILE);
        let bands = (4 * self.pool.threads()).div_ceil(weights.strips).min(affordable).max(1);
        self.pool.run(bands * weights.strips, |task, _| {
            let (band, strip) = (task / weights.strips, task % weights.strips);
            let columns = columns(strip, STRIP, weights.size.0);
            for (number, (expert, group)) in groups.iter().enumerate() {
                let [start, end] = [band, band + 1].map(|band| {
                    let route = rows.len() * band / bands * per_row;
                    group.start + sorted[group.clone()].partition_point(|&r| (r as usize) < route)
                });
                let next = match groups.get(number + 1) {
                    Some(&(next, _)) => weights.strip(next, strip),
                    None => weights.strip(groups[0].0, (strip + 1) % weights.strips),
                };
                let strips = [weights.strip(*expert, strip), next];
                let add = |item: usize, sums: &mut [f32; STRIP]| {
                    let route = sorted[item] as usize;
                    let weight = scale * route_weights[route];
                    // SAFETY: each task has its own strip of its own band's rows.
                    let out = unsafe { out.part(rows.start + route / per_row, columns.clone()) };
                    out.iter_mut().zip(sums).for_each(|(out, sum)| *out += weight * *sum);
                };
                self.sweep(x, start..end, |item| item, strips, add);
            }
        });
    }
}
