//! Routes rows to experts, and runs those in sorted groups or one by one.
//!
//! oneMKL takes its sizes from the host, so each layer waits once, for its experts' row counts.

use std::slice;
use std::sync::Arc;

use laneway_device::groups::{ExpertMatmul, GROUP, Group, Layout};
use laneway_device::{Batching, DeviceError, ExpertShape, Result, Rows, check};

use super::launcher::Launcher;
use super::ops::kernels;
use crate::oneapi::driver::{Buffer, Context, Location};
use crate::oneapi::native;
use crate::oneapi::shared::{self, Bf16Rows, F32Rows, Product};
use crate::oneapi::weights::Stack;
use crate::{Experts, Matrix};

const PURPOSE: &str = "routes to experts";

/// The bytes that a route takes in the widest buffer that it passes through. That buffer holds
/// either the route's result or its gate and up values, in f32.
pub fn route_size(shape: ExpertShape) -> usize {
    size_of::<f32>() * shape.width.max(2 * shape.inner)
}

/// A step's routes, and scratch memory in which each expert's rows are contiguous.
#[derive(Debug)]
pub struct Routes {
    batching: Batching,
    shape: ExpertShape,
    /// How many rows `inputs`, `pairs`, `inner` and `results` each hold.
    room: usize,
    inputs: Buffer<u16>,
    pairs: Buffer<f32>,
    inner: Buffer<u16>,
    results: Buffer<f32>,
    /// Where the weights of one group of experts are copied side by side, for a batched matmul.
    scratch: Buffer<u16>,
    scores: Buffer<f32>,
    experts: Buffer<u32>,
    ranks: Buffer<u32>,
    shares: Buffer<f32>,
    starts: Buffer<u32>,
    /// Pinned host memory. The device writes each expert's count of rows to the first half. The
    /// host writes each expert's first row to the second half.
    mailbox: Buffer<u32>,
    /// How many rows each expert has.
    demands: Vec<Rows>,
}

impl Routes {
    pub fn new(
        context: &Arc<Context>,
        batching: &Batching,
        shape: ExpertShape,
        rows: usize,
    ) -> Result<Self> {
        let (ExpertShape { width, inner, .. }, routes) = (shape, rows * shape.per_row);
        let (mut batching, slot) = (batching.clone(), Matrix::apart(2 * inner, width));
        // Experts run one by one if a single allocation can't hold the copy of one group's
        // weights, or can't hold the rows with all their padding.
        if shape.count.min(GROUP) * slot * size_of::<u16>() > context.largest() {
            batching.matmul = ExpertMatmul::OneByOne;
        }
        let room =
            batching.room(rows, shape).min(context.largest() / route_size(shape)).max(routes);
        let is_single = batching.matmul == ExpertMatmul::OneByOne;
        let scratch = [if is_single { 0 } else { shape.count.min(GROUP) }, slot];
        let routes = Self {
            batching,
            shape,
            room,
            inputs: Buffer::zeroed(context, PURPOSE, &[room, width])?,
            pairs: Buffer::zeroed(context, PURPOSE, &[room, 2 * inner])?,
            inner: Buffer::zeroed(context, PURPOSE, &[room, inner])?,
            results: Buffer::zeroed(context, PURPOSE, &[room, width])?,
            scratch: Buffer::new(context, Location::Device, PURPOSE, &scratch)?,
            scores: Buffer::zeroed(context, PURPOSE, &[rows, shape.count])?,
            experts: Buffer::zeroed(context, PURPOSE, &[routes])?,
            ranks: Buffer::zeroed(context, PURPOSE, &[routes])?,
            shares: Buffer::zeroed(context, PURPOSE, &[routes])?,
            starts: Buffer::zeroed(context, PURPOSE, &[shape.count])?,
            mailbox: Buffer::new(context, Location::Pinned, PURPOSE, &[2, shape.count])?,
            demands: vec![Rows::ZERO; shape.count],
        };
        // The kernels count rows in 32 bits.
        check::that(room < Rows::MAX.get(), || format!("{room} rows of experts are too many"))?;
        Ok(routes)
    }

    /// Routes the step's rows by their scores, which are the `product` of the rows and the router.
    ///
    /// # Safety
    ///
    /// The product's rows must be allocated, and within the queue's workspace. The router must suit
    /// the queue's experts.
    pub unsafe fn choose(
        &self,
        launcher: &Launcher,
        product: Product,
        renormalise: bool,
    ) -> Result<()> {
        let (routes, scores, counts) =
            (self.native(product.rows), self.scores.start(), self.mailbox.start());
        // SAFETY: by the caller's promise, and the other buffers were made for these sizes.
        launcher.stream.run(|queue| unsafe {
            native::gemm_f32(queue, product, 1.0, false, scores)?;
            native::route(queue, scores, routes, renormalise, counts)
        })
    }

    /// Adds the experts' results to `sum`.
    ///
    /// # Safety
    ///
    /// The latest call of [`choose`](Self::choose) must have succeeded, for as many rows. `x` and
    /// `sum` must hold those rows, and the experts must have the queue's shape.
    pub unsafe fn follow(
        &mut self,
        launcher: &Launcher,
        x: Bf16Rows,
        experts: &Experts,
        scale: f32,
        sum: F32Rows,
    ) -> Result<()> {
        let (layout, routes) = (self.lay_out(launcher, x.rows)?, self.native(x.rows));
        let (rows, width) = (layout.rows.get(), self.shape.inner);
        let inner = Bf16Rows { start: self.inner.start(), rows, width };
        let (stream, pairs, results) = (&launcher.stream, self.pairs.start(), self.results.start());
        // SAFETY: the scratch buffers have room for all the rows of `layout`, which has a row for
        // each route, and the experts are of the queue's shape.
        unsafe {
            stream.run(|queue| native::scatter(queue, routes, x, self.inputs.start()))?;
            for group in &layout.groups {
                self.multiply(launcher, group, &self.inputs, &experts.gated, &self.pairs)?;
            }
            stream.run(|queue| kernels::gate(queue, pairs, inner))?;
            for group in &layout.groups {
                self.multiply(launcher, group, &self.inner, &experts.down, &self.results)?;
            }
            stream.run(|queue| native::combine(queue, routes, results, scale, sum))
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
        let layout = self.batching.lay_out(demands, Rows::of(self.room));
        for (expert, start) in layout.groups.iter().flat_map(Group::places) {
            starts[expert as usize] = start.0;
        }
        // SAFETY: both ends have a word for each expert. The host writes `starts` again only after
        // a wait.
        unsafe { launcher.stream.copy(starts.as_ptr(), self.starts.start(), starts.len())? };
        Ok(layout)
    }

    /// Multiplies a group's rows of `x` by its experts' `weights`, in one call if oneMKL takes it.
    ///
    /// # Safety
    ///
    /// The group must belong to the latest layout. `x`, `weights` and `out` must have the sizes of
    /// one of the queue's two expert matmuls.
    unsafe fn multiply(
        &self,
        launcher: &Launcher,
        group: &Group,
        x: &Buffer<u16>,
        weights: &Stack,
        out: &Buffer<f32>,
    ) -> Result<()> {
        let (context, (outputs, inputs)) = (&*launcher.context, weights.size());
        let (apart, count) = (Matrix::apart(outputs, inputs), group.experts.len());
        let product = |first: Rows, rows: Rows, weights: *mut u16| {
            let (x, rows) = (x.start().wrapping_add(first.get() * inputs), rows.get());
            let out = out.start().wrapping_add(first.get() * outputs);
            (Product { x, weights, rows, outputs, inputs }, out)
        };
        let (stream, scratch, mut places) =
            (&launcher.stream, self.scratch.start(), group.places());

        let batch = || {
            let (product, out) = product(group.first_row, group.height, scratch);
            let out_width = outputs;
            #[cfg(feature = "hooks")]
            let out_width = if context.hooks.lock().fails_batches { 0 } else { out_width };
            let mut slots = scratch;
            for run in group.experts.chunk_by(|&one, &other| weights.are_together(one, other)) {
                let (mut all, mut places) = (std::ptr::null_mut(), [0; GROUP]);
                for (place, &expert) in places.iter_mut().zip(run) {
                    (all, *place) = weights.find(context, expert)?;
                }
                let places = &places[..run.len()];
                // SAFETY: the experts' weights lie in the allocation `all`, and `scratch` has room
                // for the weights of the whole group.
                stream.run(|queue| unsafe {
                    native::gather_weights(queue, all, places, slots, apart)
                })?;
                slots = slots.wrapping_add(run.len() * apart);
            }
            // SAFETY: `scratch` holds the weights of this group's experts side by side, and `x` and
            // `out` hold the group's rows.
            stream.run(|queue| unsafe {
                Ok(native::gemm_batch(queue, product, count, apart, out_width, out))
            })
        };
        self.batching.multiply(count, batch, |_| {
            let Some((expert, first)) = places.next() else { return Ok(()) };
            let (rows, (all, place)) =
                (self.demands[expert as usize], weights.find(context, expert)?);
            let (product, out) = product(first, rows, all.wrapping_add(place as usize * apart));
            // SAFETY: the expert exists, and the buffers hold its rows.
            stream.run(|queue| unsafe { native::gemm_f32(queue, product, 1.0, false, out) })
        })
    }

    fn native(&self, rows: usize) -> shared::Routes {
        shared::Routes {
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
