//! Runs a read's experts in sorted groups or one by one, through the vendor's library if it has
//! one.
//!
//! The library takes its sizes from the host, so each layer waits once, to learn how many rows each
//! expert has.

use std::sync::Arc;

use laneway_device::groups::{Group, Layout};
use laneway_device::{Batching, DeviceError, ExpertShape, Result, Rows};
use laneway_kernels::{
    CopyWordsArgs, GATE_RESULTS, GATHER_ROWS, GatePairsArgs, GatherRowsArgs, shares,
};

use super::group_matmul::{GroupMatmul, Results};
use super::launcher::Launcher;
use super::matmuls::Setup;
use super::product::{Lists, MatrixView};
use super::routes::{Routes, Window};
use super::weight_scratch::{Members, WeightScratch};
use crate::buffers::{Grid, padded};
use crate::driver::{Blas, Strided};
use crate::handles::{Buffer, Context, HostArray};
use crate::{Operand, require};

/// Scratch memory for a step's routes, arranged so that each expert's rows are contiguous.
#[derive(Debug)]
pub struct Sorted {
    batching: Batching,
    library: Result<Box<dyn Blas>>,
    #[cfg(feature = "hooks")]
    fails_batches: bool,
    /// Holds the inputs of the gated matmul, and later the results of the down matmul.
    ends: Grid<2>,
    pairs: Grid<4>,
    inner: Grid<2>,
    /// For each route, the row that it has in `ends`, `pairs` and `inner`.
    places: Buffer,
    /// How many routes each expert has, copied from the GPU.
    mailbox: HostArray<u32>,
    /// The plan for the GPU: the first row of each expert, and then the experts in the order of
    /// their rows.
    plan: HostArray<u32>,
    sent_plan: Buffer,
    /// For each expert, how many routes it has and whether it has run. The list is empty until the
    /// layer's first window (a set of experts that run together).
    demands: Vec<(Rows, bool)>,
    /// How many rows and how many experts the layer's windows have taken so far.
    taken: (Rows, usize),
}

impl Sorted {
    pub fn new(
        context: &Arc<Context>,
        setup: &Setup,
        shape: ExpertShape,
        rows: usize,
    ) -> Result<Self> {
        const PURPOSE: &str = "sorted rows of experts";
        let room = setup.batching.room(rows, shape);
        require!(room <= i32::MAX as usize, "{room} rows of experts are too many");
        Ok(Self {
            batching: setup.batching.clone(),
            library: context.driver.blas(),
            #[cfg(feature = "hooks")]
            fails_batches: setup.fails_batches,
            ends: Grid::new(context, PURPOSE, room, shape.width)?,
            pairs: Grid::new(context, PURPOSE, room, 2 * padded(shape.inner))?,
            inner: Grid::new(context, PURPOSE, room, shape.inner)?,
            places: Buffer::zeroed(context, PURPOSE, &[rows, shape.per_row, 4])?,
            mailbox: HostArray::zeroed(context, PURPOSE, shape.count)?,
            plan: HostArray::zeroed(context, PURPOSE, 2 * shape.count)?,
            sent_plan: Buffer::zeroed(context, PURPOSE, &[2, shape.count, 4])?,
            demands: Vec::with_capacity(shape.count),
            taken: (Rows::ZERO, 0),
        })
    }

    pub fn forget(&mut self) {
        self.demands.clear();
    }

    /// The buffer of the experts' results, and the address of the list that gives each route's row
    /// in that buffer.
    pub fn results(&self) -> (&Grid<2>, u64) {
        (&self.ends, self.places.address())
    }

    /// Multiplies each route of a window by its expert.
    ///
    /// # Safety
    ///
    /// As for [`Matmuls::run`](super::matmuls::Matmuls::run). The experts must have the shape that
    /// this struct and `scratch` were sized for.
    pub unsafe fn run(
        &mut self,
        launcher: &Launcher,
        scratch: &WeightScratch,
        routes: &Routes,
        (x, rows): (&Operand, usize),
        window: Window<'_>,
    ) -> Result<()> {
        let x = x.holding(launcher.context(), rows, self.ends.width)?;
        window.slab.address_in(launcher.context())?;
        if self.demands.is_empty() {
            self.learn(launcher, routes, rows)?;
        }
        let (first_row, first_expert) = self.taken;
        let layout = self.lay_out(window)?;

        let Self { ends, pairs, inner, places, plan, sent_plan, .. } = &*self;
        let Lists { counts, lists, experts, fan, active, routes, .. } = window.lists;
        let gathering = GatherRowsArgs {
            x,
            rows: rows as i32,
            depth: padded(ends.width) as i32,
            counts,
            lists,
            experts: experts as i32,
            fan: fan as i32,
            starts: sent_plan.address(),
            places: places.address(),
            out: ends.buffer.address(),
        };
        let (from, to) = (pairs.after(first_row.get())?, inner.after(first_row.get())?);
        let gated = layout.rows.get() * padded(inner.width);
        let gating = GatePairsArgs {
            pairs: from.buffer.address(),
            fours: gated as u64 / 4,
            out: to.buffer.address(),
        };
        let [gate_and_up, down] = window.layout.matrices(window.slab);
        // SAFETY: the buffers have room for all the rows of `layout`, which gives a row to each
        // route of the window's experts.
        unsafe {
            let multiply = |x, weights, out| {
                let matmul = GroupMatmul { x, weights, out };
                self.multiply(launcher, scratch, (&layout, first_expert), window, matmul)
            };
            let (from, to) = (plan.address(), sent_plan.address());
            launcher.launch(1, CopyWordsArgs { from, count: 2 * experts as i32, to })?;
            launcher.launch(shares(routes, active, GATHER_ROWS), gathering)?;
            multiply(ends, gate_and_up, Results::Pairs(pairs))?;
            launcher.launch(gated.div_ceil(GATE_RESULTS), gating)?;
            multiply(inner, down, Results::Rounded(ends))
        }
    }

    /// Copies each expert's count of routes to the host, and waits for the copy.
    fn learn(&mut self, launcher: &Launcher, routes: &Routes, rows: usize) -> Result<()> {
        let ExpertShape { count, per_row, .. } = routes.shape;
        // SAFETY: the copy's source and destination each have a word for each expert, and the host
        // reads the destination only after the wait.
        let counts = unsafe {
            launcher.stream().copy(routes.counts.address(), self.mailbox.address(), 4 * count)?;
            launcher.stream().wait()?;
            &*self.mailbox.items()
        };
        let (routed, wanted) =
            (counts.iter().map(|&it| it as usize).sum::<usize>(), rows * per_row);
        if routed != wanted {
            return Err(DeviceError::Failed(format!("{routed} rows were routed, not {wanted}")));
        }
        self.demands.extend(counts.iter().map(|&count| (Rows(count), false)));
        self.taken = (Rows::ZERO, 0);
        Ok(())
    }

    /// Groups a window's experts for their matmuls, places their rows after those of the layer's
    /// earlier windows, and records each expert and its first row in `plan`.
    fn lay_out(&mut self, window: Window<'_>) -> Result<Layout> {
        let mut demands = Vec::new();
        for expert in window.experts() {
            let (rows, done) = &mut self.demands[expert as usize];
            require!(!std::mem::replace(done, true), "expert {expert} has run already");
            demands.push((expert, *rows));
        }
        // Padding must leave enough rows for the experts of later windows.
        let later: Rows =
            self.demands.iter().filter(|(_, done)| !done).map(|&(rows, _)| rows).sum();
        let room = Rows::of(self.ends.rows) - self.taken.0 - later;
        let mut layout = self.batching.lay_out(demands, room);
        layout.groups.iter_mut().for_each(|group| group.first_row += self.taken.0);
        self.taken.0 += layout.rows;

        let plan = self.plan.items().cast::<u32>();
        for (expert, start) in layout.groups.iter().flat_map(Group::places) {
            // SAFETY: each expert comes once, so both words are within the plan. No kernel that
            // depends on either word has been launched since the layer's wait.
            unsafe {
                plan.add(expert as usize).write_volatile(start.0);
                plan.add(self.demands.len() + self.taken.1).write_volatile(expert);
            }
            self.taken.1 += 1;
        }
        Ok(layout)
    }

    /// Runs either the gated or the down matmul for each group of `layout`. `self.plan` lists the
    /// groups' experts from index `planned` on.
    ///
    /// # Safety
    ///
    /// The layout must be the window's, and the matmul must use the window's weights and this
    /// struct's `Grid` buffers.
    unsafe fn multiply(
        &self,
        launcher: &Launcher,
        scratch: &WeightScratch,
        (layout, mut planned): (&Layout, usize),
        window: Window<'_>,
        matmul: GroupMatmul<'_>,
    ) -> Result<()> {
        let library = self.library.as_deref().map_err(DeviceError::clone);
        // SAFETY: the buffers `ends`, `pairs` and `inner` hold the rows of every group of experts,
        // including the padding.
        let call =
            |products: Strided| unsafe { launcher.stream().multiply(library.clone()?, products) };
        for group in &layout.groups {
            let places: Vec<_> = group.places().collect();
            for members in places.chunks(scratch.length) {
                let widened = |member: usize, count| {
                    let at = 4 * (self.demands.len() + planned + member);
                    let (lists, order) = (window.lists, self.sent_plan.address() + at as u64);
                    let members = Some(Members { lists, order, count });
                    // SAFETY: `scratch` has a slot for each expert in `members`, and `order` points
                    // at those experts' numbers.
                    let weights = unsafe { scratch.fill(launcher, matmul.weights, members) };
                    weights.map(|weights| GroupMatmul { weights, ..matmul })
                };
                let batch = || {
                    let matmul = if library.is_ok() { widened(0, members.len())? } else { matmul };
                    let products = matmul.strided(members[0].1, group.height, members.len());
                    #[cfg(feature = "hooks")]
                    if self.fails_batches {
                        return Ok(call(Strided { out_width: 0, ..products }));
                    }
                    Ok(call(products))
                };
                let single = |member: usize| {
                    let (expert, first) = members[member];
                    let at = matmul.weights.at + window.slot(expert) * window.lists.stride;
                    let matmul = match matmul.weights.ranges {
                        [] => {
                            GroupMatmul { weights: MatrixView { at, ..matmul.weights }, ..matmul }
                        }
                        _ => widened(member, 1)?,
                    };
                    let (rows, _) = self.demands[expert as usize];
                    call(matmul.strided(first, rows, 1))
                        .or_else(|_| matmul.run(launcher, first, rows))
                };
                self.batching.multiply(members.len(), batch, single)?;
                planned += members.len();
            }
        }
        Ok(())
    }
}
