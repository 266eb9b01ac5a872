//! Runs a read's experts in sorted groups or one by one, through the vendor's library if it has one.
//!
//! A library takes its sizes from the host, so each layer waits once, for its experts' counts.

use std::sync::Arc;

use laneway_device::groups::{Group, Layout};
use laneway_device::{Batching, DeviceError, ExpertShape, Result, Rows, Shape};
use laneway_kernels::{GATE_RESULTS, GATHER_ROWS, Kernel, shares};

use super::launcher::{Launcher, arguments};
use super::product::{Lists, Weights};
use super::ring::{Members, Ring};
use super::routes::{Routes, Window};
use super::stage::{Results, Stage};
use crate::buffers::{Grid, padded};
use crate::driver::{Blas, Strided};
use crate::handles::{Buffer, Context, HostWords};
use crate::{Operand, require};

/// A step's rows on their way through the experts, each expert's together.
#[derive(Debug)]
pub struct Sorted {
    batching: Batching,
    library: Result<Box<dyn Blas>>,
    /// The inputs of the first matmul, and then the results of the second.
    ends: Grid<2>,
    pairs: Grid<4>,
    inner: Grid<2>,
    /// Each route's row in those.
    places: Buffer,
    /// From the GPU, each expert's routes.
    mailbox: HostWords,
    /// For the GPU, where each expert's rows start, and then the experts in the order of those.
    plan: HostWords,
    sent_plan: Buffer,
    /// Each expert's routes, and whether it has had its turn. Empty before a layer's first window.
    demands: Vec<(Rows, bool)>,
    /// The rows and the experts that the layer's windows have taken so far.
    taken: (Rows, usize),
}

impl Sorted {
    pub fn new(
        context: &Arc<Context>,
        batching: Batching,
        model: &Shape,
        shape: ExpertShape,
        rows: usize,
    ) -> Result<Self> {
        const PURPOSE: &str = "sorted rows of experts";
        let room = batching.room(rows, shape);
        require!(room <= i32::MAX as usize, "{room} rows of experts are too many");
        Ok(Self {
            batching,
            library: context.driver.blas(),
            ends: Grid::new(context, PURPOSE, room, model.width)?,
            pairs: Grid::new(context, PURPOSE, room, 2 * padded(model.inner))?,
            inner: Grid::new(context, PURPOSE, room, model.inner)?,
            places: Buffer::zeroed(context, PURPOSE, &[rows, shape.per_row, 4])?,
            mailbox: HostWords::zeroed(context, PURPOSE, shape.count)?,
            plan: HostWords::zeroed(context, PURPOSE, 2 * shape.count)?,
            sent_plan: Buffer::zeroed(context, PURPOSE, &[2, shape.count, 4])?,
            demands: Vec::with_capacity(shape.count),
            taken: (Rows::ZERO, 0),
        })
    }

    pub fn forget(&mut self) {
        self.demands.clear();
    }

    /// The results, and the address of each route's place among them.
    pub fn results(&self) -> (&Grid<2>, u64) {
        (&self.ends, self.places.address())
    }

    /// As [`Matmuls::run`](super::matmuls::Matmuls::run).
    ///
    /// # Safety
    ///
    /// As there. The experts must be of the queue's shape, and so must the ring.
    pub unsafe fn run(
        &mut self,
        launcher: &Launcher,
        ring: &Ring,
        routes: &Routes,
        (x, rows): (&Operand, usize),
        window: Window<'_>,
    ) -> Result<()> {
        let x = x.0.holding(launcher.context(), rows, self.ends.width)?;
        window.slab.address_in(launcher.context())?;
        if self.demands.is_empty() {
            self.learn(launcher, routes, rows)?;
        }
        let (first_row, first_expert) = self.taken;
        let layout = self.lay_out(window)?;

        let Self { ends, pairs, inner, places, plan, sent_plan, .. } = &*self;
        let Lists { counts, lists, experts, fan, active, routes, .. } = window.lists;
        let (depth, out) = (padded(ends.width), &ends.buffer);
        let gathering =
            arguments![x, rows, depth, counts, lists, experts, fan, sent_plan, places, out];
        let (from, to) = (pairs.after(first_row.get())?, inner.after(first_row.get())?);
        let gated = layout.rows.get() * padded(inner.width);
        let gating = arguments![&from.buffer, gated / 4, &to.buffer];
        let [gate_and_up, down] = window.layout.matrices(window.slab);
        // SAFETY: the buffers hold the layout, in which each of the window's routes has a row.
        unsafe {
            let multiply = |x, weights, out| {
                let stage = Stage { x, weights, out };
                self.multiply(launcher, ring, (&layout, first_expert), window, stage)
            };
            let sending = arguments![plan.address(), 2 * experts, sent_plan];
            launcher.launch(Kernel::CopyWords, 1, sending)?;
            launcher.launch(Kernel::GatherRows, shares(routes, active, GATHER_ROWS), gathering)?;
            multiply(ends, gate_and_up, Results::Pairs(pairs))?;
            launcher.launch(Kernel::GatePairs, gated.div_ceil(GATE_RESULTS), gating)?;
            multiply(inner, down, Results::Rounded(ends))
        }
    }

    /// Waits for the counts of the layer's routes.
    fn learn(&mut self, launcher: &Launcher, routes: &Routes, rows: usize) -> Result<()> {
        let ExpertShape { count, per_row } = routes.shape;
        // SAFETY: both have a word for each expert, and the host looks only after the wait.
        let counts = unsafe {
            launcher.stream().copy(routes.counts.address(), self.mailbox.address(), 4 * count)?;
            launcher.stream().wait()?;
            &*self.mailbox.words()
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

    /// Groups a window's experts after those of the windows before, and adds them to the plan.
    fn lay_out(&mut self, window: Window<'_>) -> Result<Layout> {
        let mut demands = Vec::new();
        for expert in window.experts() {
            let (rows, done) = &mut self.demands[expert as usize];
            require!(!std::mem::replace(done, true), "expert {expert} has run already");
            demands.push((expert, *rows));
        }
        // Padding leaves room for the rows of the windows to come.
        let later: Rows =
            self.demands.iter().filter(|(_, done)| !done).map(|&(rows, _)| rows).sum();
        let room = Rows::of(self.ends.rows) - self.taken.0 - later;
        let mut layout = self.batching.lay_out(demands, room);
        layout.groups.iter_mut().for_each(|group| group.first_row += self.taken.0);
        self.taken.0 += layout.rows;

        let plan = self.plan.words().cast::<u32>();
        for (expert, start) in layout.groups.iter().flat_map(Group::places) {
            // SAFETY: each expert comes once. Since the layer's wait, nothing has been launched
            // that depends on either word.
            unsafe {
                plan.add(expert as usize).write_volatile(start.0);
                plan.add(self.demands.len() + self.taken.1).write_volatile(expert);
            }
            self.taken.1 += 1;
        }
        Ok(layout)
    }

    /// Takes each group of `layout` through a `stage`. They are in the plan from `turn` on.
    ///
    /// # Safety
    ///
    /// The layout must be the window's, and the stage made of its weights and these buffers.
    unsafe fn multiply(
        &self,
        launcher: &Launcher,
        ring: &Ring,
        (layout, mut turn): (&Layout, usize),
        window: Window<'_>,
        stage: Stage<'_>,
    ) -> Result<()> {
        let library = self.library.as_deref().map_err(DeviceError::clone);
        // SAFETY: the stage holds the rows of every group, padding and all.
        let call =
            |products: Strided| unsafe { launcher.stream().multiply(library.clone()?, products) };
        for group in &layout.groups {
            let places: Vec<_> = group.places().collect();
            for members in places.chunks(ring.length) {
                let widened = |member: usize, count| {
                    let at = 4 * (self.demands.len() + turn + member);
                    let (lists, order) = (window.lists, self.sent_plan.address() + at as u64);
                    let members = Some(Members { lists, order, count });
                    // SAFETY: the ring has a slot for each member, and the plan lists them there.
                    let weights = unsafe { ring.fill(launcher, stage.weights, members) };
                    weights.map(|weights| Stage { weights, ..stage })
                };
                let batch = || {
                    let stage = if library.is_ok() { widened(0, members.len())? } else { stage };
                    let products = stage.strided(members[0].1, group.height, members.len());
                    let out_width = if self.batching.fails { 0 } else { products.out_width };
                    Ok(call(Strided { out_width, ..products }))
                };
                let single = |member: usize| {
                    let (expert, first) = members[member];
                    let at = stage.weights.at + window.slot(expert) * window.lists.stride;
                    let stage = match stage.weights.parts {
                        [] => Stage { weights: Weights { at, ..stage.weights }, ..stage },
                        _ => widened(member, 1)?,
                    };
                    let (rows, _) = self.demands[expert as usize];
                    call(stage.strided(first, rows, 1))
                        .or_else(|_| stage.run(launcher, first, rows))
                };
                self.batching.multiply(members.len(), batch, single)?;
                turn += members.len();
            }
        }
        Ok(())
    }
}
