//! Routes rows to experts, and runs those in sorted groups or one by one.
//!
//! oneMKL takes its sizes from the host, so each layer waits once, for its experts' row counts.

use std::slice;
use std::sync::Arc;

use laneway_device::groups::{ExpertMatmul, GROUP, Group, Layout, Path, Slack};
use laneway_device::{DeviceError, ExpertShape, Result, Rows, Shape, check};

use super::launcher::Launcher;
use crate::oneapi::buffers::Grid;
use crate::oneapi::counts::Tally;
use crate::oneapi::driver::{Buffer, Context, Place};
use crate::oneapi::native::{self, Product};
use crate::oneapi::weights::apart;
use crate::{Experts, Hidden, Matrix, Operand};

const PURPOSE: &str = "routes to experts";

/// A device's settings for its experts' matmuls, and what came of them.
#[derive(Clone, Debug, Default)]
pub struct Batching {
    pub matmul: ExpertMatmul,
    pub slack: Slack,
    pub fails: bool,
    pub(in crate::oneapi) tally: Tally,
}

/// A step's routes, and its rows on their way through the experts, each expert's together.
#[derive(Debug)]
pub struct Routes {
    batching: Batching,
    shape: ExpertShape,
    inputs: Grid<u16>,
    pairs: Grid<f32>,
    inner: Grid<u16>,
    results: Grid<f32>,
    /// One group's weights, side by side.
    ring: Buffer<u16>,
    scores: Grid<f32>,
    experts: Buffer<u32>,
    ranks: Buffer<u32>,
    shares: Buffer<f32>,
    starts: Buffer<u32>,
    /// Pinned: each expert's rows, from the device, and then each one's start, for the device.
    mailbox: Buffer<u32>,
    /// For each expert, its rows.
    demands: Vec<Rows>,
}

impl Routes {
    pub fn new(
        context: &Arc<Context>,
        batching: &Batching,
        model: &Shape,
        shape: ExpertShape,
        rows: usize,
    ) -> Result<Self> {
        let (Shape { width, inner, .. }, routes) = (*model, rows * shape.per_row);
        let (room, slots) = match batching.matmul {
            ExpertMatmul::OneByOne => (routes, 0),
            // No expert has more rows than the step, however uneven the routes are.
            _ => {
                let room = batching.slack.room(Rows::of(routes)).get().min(rows * shape.count);
                (room.max(routes), shape.count.min(GROUP))
            }
        };
        let routes = Self {
            batching: batching.clone(),
            shape,
            inputs: Grid::new(context, PURPOSE, room, width)?,
            pairs: Grid::new(context, PURPOSE, room, 2 * inner)?,
            inner: Grid::new(context, PURPOSE, room, inner)?,
            results: Grid::new(context, PURPOSE, room, width)?,
            ring: Buffer::new(context, Place::Device, PURPOSE, &[slots, apart(2 * inner, width)])?,
            scores: Grid::new(context, PURPOSE, rows, shape.count)?,
            experts: Buffer::zeroed(context, PURPOSE, &[routes])?,
            ranks: Buffer::zeroed(context, PURPOSE, &[routes])?,
            shares: Buffer::zeroed(context, PURPOSE, &[routes])?,
            starts: Buffer::zeroed(context, PURPOSE, &[shape.count])?,
            mailbox: Buffer::new(context, Place::Host, PURPOSE, &[2, shape.count])?,
            demands: vec![Rows::ZERO; shape.count],
        };
        // The kernels count rows in 32 bits.
        check::that(room < Rows::MAX.get(), || format!("{room} rows of experts are too many"))?;
        Ok(routes)
    }

    /// Routes the step's `rows`, which are within the queue's workspace.
    pub fn choose(
        &self,
        launcher: &Launcher,
        rows: usize,
        x: &Operand,
        router: &Matrix,
    ) -> Result<()> {
        check::matrix("the router", router.size(), (self.shape.count, self.inputs.width))?;
        let (product, scores) = (launcher.product(rows, &x.0, router)?, self.scores.row(0));
        let (routes, counts) = (self.native(rows), self.mailbox.start());
        // SAFETY: the product is checked, and the other buffers were made for these sizes.
        launcher.stream.run(|queue| unsafe {
            native::gemm_f32(queue, product, 1.0, false, scores)?;
            native::route(queue, scores, routes, counts)
        })
    }

    /// Adds the experts' results to `sum`.
    ///
    /// # Safety
    ///
    /// The last call of [`choose`](Self::choose) must have succeeded, for as many rows.
    pub unsafe fn follow(
        &mut self,
        launcher: &Launcher,
        rows: usize,
        x: &Operand,
        experts: &Experts,
        scale: f32,
        sum: &Hidden,
    ) -> Result<()> {
        let (context, width, inner) = (&*launcher.context, self.inputs.width, self.inner.width);
        check::equal("the number of experts", experts.count, self.shape.count)?;
        check::matrix("an expert's down matrix", experts.down.size(), (width, inner))?;
        experts.down.buffer.on(context)?;
        let (x, sum) = (x.0.holding(context, rows, width)?, sum.0.holding(context, rows, width)?);

        let (layout, routes) = (self.lay_out(launcher, rows)?, self.native(rows));
        let (stream, pairs, results) = (&launcher.stream, self.pairs.row(0), self.results.row(0));
        // SAFETY: the buffers hold the layout, which has a row for each route, and the experts are
        // of the queue's shape.
        unsafe {
            stream
                .run(|queue| native::scatter_rows(queue, routes, x, self.inputs.row(0), width))?;
            for group in &layout.groups {
                self.multiply(launcher, group, &self.inputs, &experts.gated, &self.pairs)?;
            }
            let padded = layout.rows.get();
            stream.run(|queue| native::gate(queue, pairs, self.inner.row(0), padded, inner))?;
            for group in &layout.groups {
                self.multiply(launcher, group, &self.inner, &experts.down, &self.results)?;
            }
            stream.run(|queue| native::combine(queue, routes, results, scale, sum, width))
        }
    }

    /// Waits for the routes, groups the experts, and tells the device where each one's rows start.
    fn lay_out(&mut self, launcher: &Launcher, rows: usize) -> Result<Layout> {
        launcher.stream.wait()?;
        // SAFETY: the mailbox is the host's, and with the queue idle nothing else is using it.
        let mailbox =
            unsafe { slice::from_raw_parts_mut(self.mailbox.start(), self.mailbox.len()) };
        let (counts, starts) = mailbox.split_at_mut(self.shape.count);
        self.demands.iter_mut().zip(counts).for_each(|(demand, count)| *demand = Rows(*count));
        let (routed, wanted) =
            (self.demands.iter().copied().sum::<Rows>(), rows * self.shape.per_row);
        if routed.get() != wanted {
            return Err(DeviceError::Failed(format!("{routed} were routed, not {wanted}")));
        }

        let demands = (0..).zip(self.demands.iter().copied());
        let layout = Layout::new(demands, self.batching.matmul, Rows::of(self.inputs.rows));
        for (expert, start) in layout.groups.iter().flat_map(Group::places) {
            starts[expert as usize] = start.0;
        }
        // SAFETY: both have a word for each expert. The host next writes its own after a wait.
        unsafe { launcher.stream.copy(starts.as_ptr(), self.starts.start(), starts.len())? };
        self.batching.tally.with(|counts| {
            counts.no_room += u64::from(layout.path == Path::NoRoom);
            counts.routed_rows += u64::from(routed.0);
            counts.padding_rows += u64::from((layout.rows - routed).0);
        });
        Ok(layout)
    }

    /// Multiplies a group's rows of `x` by its experts' `weights`, in one call if oneMKL takes it.
    ///
    /// # Safety
    ///
    /// The group must be of the last layout, and the three others of the queue's shape.
    unsafe fn multiply(
        &self,
        launcher: &Launcher,
        group: &Group,
        x: &Grid<u16>,
        weights: &Matrix,
        out: &Grid<f32>,
    ) -> Result<()> {
        let (all, (outputs, inputs)) = (weights.buffer.start(), weights.size());
        let (apart, count) = (apart(outputs, inputs), group.experts.len());
        let product = |first: Rows, rows: Rows, weights: *mut u16| Product {
            x: x.row(first.get()),
            weights,
            rows: rows.get(),
            outputs,
            inputs,
        };
        let (stream, Batching { fails, tally, .. }) = (&launcher.stream, &self.batching);

        if count > 1 {
            let ring = self.ring.start();
            let product = product(group.first_row, group.height, ring);
            let (out, out_width) =
                (out.row(group.first_row.get()), if *fails { 0 } else { outputs });
            // SAFETY: the ring has a slot for each of the group, and the buffers hold its rows.
            let batch = stream.run(|queue| unsafe {
                native::gather_weights(queue, all, &group.experts, ring, apart)?;
                Ok(native::gemm_batch(queue, product, count, apart, out_width, out))
            })?;
            let first_failure = tally.with(|counts| {
                *if batch.is_ok() { &mut counts.batches } else { &mut counts.failed_batches } += 1;
                counts.failed_batches == 1
            });
            match batch {
                Ok(()) => return Ok(()),
                Err(cause) if first_failure => {
                    tracing::warn!(%cause, "oneMKL refused a batch, so its experts run one by one");
                }
                Err(_) => {}
            }
        }
        for (expert, first) in group.places() {
            let expert = expert as usize;
            let product = product(first, self.demands[expert], all.wrapping_add(expert * apart));
            let out = out.row(first.get());
            // SAFETY: the expert exists, and the buffers hold its rows.
            stream.run(|queue| unsafe { native::gemm_f32(queue, product, 1.0, false, out) })?;
        }
        tally.with(|counts| counts.singles += count as u64);
        Ok(())
    }

    fn native(&self, rows: usize) -> native::Routes {
        native::Routes {
            experts: self.experts.start(),
            ranks: self.ranks.start(),
            shares: self.shares.start(),
            starts: self.starts.start(),
            rows,
            per_row: self.shape.per_row,
            count: self.shape.count,
        }
    }
}
