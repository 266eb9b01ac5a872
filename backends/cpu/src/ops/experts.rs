//! The experts' products with the rows that were routed to them.
//!
//! By default, one job of the thread pool takes all the experts that have rows. It can instead take
//! one sorted group of experts, or a single expert. Each row's results are always added in the
//! order of its experts' indices, so all three ways give the same bits.

use std::ops::Range;

use laneway_device::groups::ExpertMatmul;
use laneway_device::{RowBuffer, Rows};

use super::Machine;
use super::linear::Input;
use super::routes::Routes;
use crate::grid::{Hidden, Operand};
use crate::kernels::{STRIP, TILE, tiles};
use crate::memory::Disjoint;
use crate::weights::{Experts, Matrix};

/// The most rows that go through resident experts at once. A taller step takes several rounds,
/// which bounds the scratch memory.
pub const ROUND: usize = 1024;

/// An expert's id in its layer, the packed experts that hold its weights, and its index among
/// those.
pub type Member<'a> = (u32, &'a Experts, usize);

/// An expert that at least one row is routed to.
#[derive(Clone)]
struct Busy<'a> {
    id: u32,
    weights: &'a Experts,
    index: usize,
    /// The expert's range of [`Routes::sorted`].
    routes: Range<usize>,
    /// The row of [`Routes::inner`] at which the expert's gated rows start. A gated row is a
    /// route's `silu(gate) * up`.
    at: usize,
}

impl Routes {
    fn busy<'a>(&self, members: impl Iterator<Item = Member<'a>>) -> Vec<Busy<'a>> {
        let busy = members.scan(0, |end, (id, weights, index)| {
            let (routes, at) = (self.lists[id as usize].clone(), *end);
            *end += routes.len();
            Some(Busy { id, weights, index, routes, at })
        });
        busy.filter(|busy| !busy.routes.is_empty()).collect()
    }

    /// Divides the `busy` experts among the pool's jobs, and adds the jobs to the device's counts.
    fn jobs<'a>(&self, busy: Vec<Busy<'a>>) -> Vec<Vec<Busy<'a>>> {
        if self.batching.matmul == ExpertMatmul::Auto {
            return vec![busy];
        }
        let demands = busy.iter().map(|busy| (busy.id, Rows::of(busy.routes.len())));
        let layout = self.batching.lay_out(demands, Rows::of(self.inner.size().0));
        self.batching.tally.with(|counts| {
            for group in &layout.groups {
                let kind =
                    if group.experts.len() > 1 { &mut counts.batches } else { &mut counts.singles };
                *kind += 2;
            }
        });
        let place = |(id, at): (u32, Rows)| {
            busy.iter().find(|busy| busy.id == id).map(|it| Busy { at: at.get(), ..it.clone() })
        };
        layout.groups.iter().map(|group| group.places().filter_map(place).collect()).collect()
    }
}

/// Picks a quantised matrix from `matrices` if there is one, and otherwise any. Only quantised
/// matrices need their input rounded, so an input that is prepared for this one suits them all.
fn most_demanding<'a>(matrices: impl Iterator<Item = &'a Matrix>) -> Option<&'a Matrix> {
    matrices.max_by_key(|matrix| matrix.has_codes())
}

impl Machine {
    /// Adds the weighted results of each row's experts to `sum`.
    pub fn experts(
        &self,
        (x, rows): (&Operand, usize),
        experts: &Experts,
        routes: &mut Routes,
        scale: f32,
        sum: &mut Hidden,
    ) {
        let members = || (0..experts.count).map(|index| (index as u32, experts, index));
        for round in tiles(0..rows, ROUND) {
            routes.list(round);
            if routes.batching.matmul == ExpertMatmul::Auto {
                let busy = routes.busy(members());
                self.gate(&self.input(x, routes.round.clone(), &experts.gated), &busy, routes);
                self.add_down(&experts.down, &busy, routes, scale, sum);
            } else {
                self.window(x, members(), routes);
                self.combine(routes, scale, sum);
            }
        }
    }

    /// Runs the experts in `members` on those rows of `routes.round` that are routed to them, and
    /// keeps the results for `combine`. No two members may have the same id.
    pub fn window<'a>(
        &self,
        x: &Operand,
        members: impl Iterator<Item = Member<'a>>,
        routes: &mut Routes,
    ) {
        let busy = routes.busy(members);
        let Some(gated) = most_demanding(busy.iter().map(|it| &it.weights.gated)) else { return };
        let x = &self.input(x, routes.round.clone(), gated);
        for job in routes.jobs(busy) {
            self.gate(x, &job, routes);
            self.keep_down(&job, routes);
        }
    }

    /// Adds to `sum` each route's result that `keep_down` saved, times its weight and `scale`. It
    /// covers only the current round: the rows that go through the experts at once.
    pub fn combine(&self, routes: &Routes, scale: f32, sum: &mut Hidden) {
        let (first, per_row, width) = (routes.round.start, routes.shape.per_row, sum.width());
        let chosen = &routes.chosen[first * per_row..];
        let weights = &routes.weights[first * per_row..];
        let out = sum.disjoint();
        self.by_runs(0..routes.round.len(), |rows, _| {
            let mut order = Vec::with_capacity(per_row);
            for row in rows {
                // SAFETY: each task has its own rows.
                let out = unsafe { out.part(first + row, 0..width) };
                order.extend(row * per_row..(row + 1) * per_row);
                order.sort_unstable_by_key(|&route| chosen[route]);
                for route in order.drain(..) {
                    let (weight, result) =
                        (scale * weights[route], &routes.results[route * width..]);
                    out.iter_mut().zip(result).for_each(|(out, result)| *out += weight * result);
                }
            }
        });
    }

    /// Computes `silu(gate) * up` for each route to the `job`'s experts. Each task of the thread
    /// pool takes one strip (a range of outputs) of one expert.
    fn gate(&self, x: &Input<'_>, job: &[Busy<'_>], routes: &mut Routes) {
        let (first, sorted, per_row) = (routes.round.start, &*routes.sorted, routes.shape.per_row);
        let (gated, strips) = (&job[0].weights.gated, job[0].weights.gated.strips);
        let (out, tasks) = (routes.inner.0.disjoint(), job.len() * strips);
        let strip_of = |task: usize| {
            let busy = &job[task / strips];
            busy.weights.gated.strip(busy.index, task % strips)
        };
        self.pool.run(tasks, |task, _| {
            let Busy { routes: list, at, .. } = &job[task / strips];
            let columns = gated.columns(task % strips);
            let source = |item: usize| first + sorted[list.start + item] as usize / per_row;
            let pair = [task, (task + 1) % tasks].map(strip_of);
            self.sweep(x, 0..list.len(), source, pair, |item, sums| {
                // SAFETY: experts' rows don't overlap, and each of an expert's tasks writes its own
                // range of columns.
                let words = unsafe { out.part(at + item, self.kernels.words(columns.clone())) };
                self.kernels.gate(sums);
                self.kernels.narrow(&sums[..columns.len()], words);
            });
        });
    }

    /// Multiplies the gated rows, each a route's `silu(gate) * up`, by the down matrices, and keeps
    /// each route's result for [`combine`](Self::combine). Each task of the thread pool computes
    /// one strip (`STRIP` outputs) of one expert.
    fn keep_down(&self, job: &[Busy<'_>], routes: &mut Routes) {
        let downs = job.iter().map(|busy| &busy.weights.down);
        let (Some(down), Some(last)) = (most_demanding(downs), job.last()) else { return };
        let x = &self.input(&routes.inner, job[0].at..last.at + last.routes.len(), down);
        let (sorted, strips, width) = (&*routes.sorted, down.strips, down.size.0);
        let (out, tasks) = (Disjoint::new(&mut routes.results, width), job.len() * strips);
        let strip_of = |task: usize| {
            let busy = &job[task / strips];
            busy.weights.down.strip(busy.index, task % strips)
        };
        self.pool.run(tasks, |task, _| {
            let Busy { routes: list, at, .. } = &job[task / strips];
            let columns = down.columns(task % strips);
            let keep = |item: usize, sums: &mut [f32; STRIP]| {
                // SAFETY: a route has one expert, which has one task for each strip of output
                // columns. So no two tasks write the same part of `out`.
                let out = unsafe { out.part(sorted[list.start + item] as usize, columns.clone()) };
                out.copy_from_slice(&sums[..columns.len()]);
            };
            let pair = [task, (task + 1) % tasks].map(strip_of);
            self.sweep(x, 0..list.len(), |item| at + item, pair, keep);
        });
    }

    /// Multiplies the gated rows by the down matrices, and adds the weighted results to `sum`.
    ///
    /// A task is one strip of every expert, for one block of rows. So a single thread makes all the
    /// additions to any one number, in a fixed order.
    fn add_down(
        &self,
        weights: &Matrix,
        groups: &[Busy<'_>],
        routes: &Routes,
        scale: f32,
        sum: &mut Hidden,
    ) {
        let (rows, sorted, per_row) = (&routes.round, &*routes.sorted, routes.shape.per_row);
        let route_weights = &routes.weights[rows.start * per_row..];
        let (x, out) =
            (&self.input(&routes.inner, 0..rows.len() * per_row, weights), sum.disjoint());
        // Each block of rows reads all the weights again, so the rows are split only while a block
        // still has about `4 * TILE` rows for each expert.
        let affordable = rows.len() * per_row / groups.len() / (4 * TILE);
        let row_blocks = (4 * self.pool.threads()).div_ceil(weights.strips).min(affordable).max(1);
        self.pool.run(row_blocks * weights.strips, |task, _| {
            let (row_block, strip) = (task / weights.strips, task % weights.strips);
            let columns = weights.columns(strip);
            for (number, Busy { index, routes: group, .. }) in groups.iter().enumerate() {
                let [start, end] = [row_block, row_block + 1].map(|row_block| {
                    let route = rows.len() * row_block / row_blocks * per_row;
                    group.start + sorted[group.clone()].partition_point(|&r| (r as usize) < route)
                });
                let next = match groups.get(number + 1) {
                    Some(next) => weights.strip(next.index, strip),
                    None => weights.strip(groups[0].index, (strip + 1) % weights.strips),
                };
                let strips = [weights.strip(*index, strip), next];
                let add = |item: usize, sums: &mut [f32; STRIP]| {
                    let route = sorted[item] as usize;
                    let weight = scale * route_weights[route];
                    // SAFETY: each task writes only its own range of columns in its own block of
                    // rows.
                    let out = unsafe { out.part(rows.start + route / per_row, columns.clone()) };
                    out.iter_mut().zip(sums).for_each(|(out, sum)| *out += weight * *sum);
                };
                self.sweep(x, start..end, |item| item, strips, add);
            }
        });
    }
}
