//! One lane's operations: each checks its arguments, then queues a kernel or a call to oneMKL.

mod experts;
mod launcher;

use std::ops::Range;
use std::sync::Arc;
use std::{ptr, slice};

use laneway_device::{
    Activation, Batch, Batching, DeviceError, Heads, Queue, Result, Shape, Target, Tokens,
    Workspace, check,
};
use laneway_gpu::host::{Attending, Checks, Grid, RowWise, Step};

use self::experts::Routes;
pub(super) use self::experts::route_size;
use self::launcher::Launcher;
use super::buffers::Raw;
use super::driver::{Buffer, Context, Event, Place};
use super::native::{self, Paged, Product};
use super::{Cache, Experts, Gated, Hidden, Matrix, Operand, Pinned, Sycl, Vector};

/// Runs one lane's operations on a [`Sycl`] device.
#[derive(Debug)]
pub struct SyclQueue {
    launcher: Launcher,
    shape: Shape,
    step: Step,
    ids: Buffer<u32>,
    table: Buffer<u32>,
    /// The results of a gate matrix and an up matrix, before they are joined.
    pairs: Buffer<f32>,
    routes: Option<Routes>,
    /// The normed last row of each span with an output.
    last_rows: Grid<2, Raw>,
    logits: Buffer<f32>,
    host_logits: Buffer<f32>,
}

impl SyclQueue {
    pub(super) fn new(
        context: &Arc<Context>,
        batching: &Batching,
        shape: &Shape,
        workspace: &Workspace,
    ) -> Result<Self> {
        let (rows, spans) = (workspace.rows.get(), workspace.spans);
        let logits = |place| Buffer::new(context, place, "logits", &[spans, shape.vocabulary]);
        let routes = |experts| Routes::new(context, batching, shape, experts, rows);
        Ok(Self {
            launcher: Launcher::new(context)?,
            shape: *shape,
            logits: logits(Place::Device)?,
            host_logits: logits(Place::Host)?,
            last_rows: Grid::new(context, "logits", spans, shape.width)?,
            routes: shape.experts.map(routes).transpose()?,
            pairs: Buffer::new(context, Place::Device, "gated rows", &[rows, 2, shape.inner])?,
            ids: Buffer::zeroed(context, "token ids", &[rows])?,
            table: Buffer::zeroed(context, "a step's table", &[workspace.table_words])?,
            step: Step::new(*workspace),
        })
    }

    fn checks(&self) -> Checks<'_, Raw> {
        Checks { context: &self.launcher.context, step: &self.step, shape: &self.shape }
    }

    /// The product of the step's rows of `x` and `weights`.
    fn product(&self, x: &Operand, weights: &Matrix) -> Result<Product> {
        self.launcher.product(self.step.sizes()?.rows, x, weights)
    }

    fn run(&self, call: impl FnOnce(&native::Queue) -> oneapi_rs::sycl::Result<()>) -> Result<()> {
        self.launcher.stream.run(call)
    }

    fn paged(&self, Attending { sizes, cache, .. }: &Attending<Raw>) -> Paged {
        let Heads { query: query_heads, kv: kv_heads, size } = self.shape.heads;
        let (table, cache) = (self.table.start(), cache.cast());
        Paged { table, cache, rows: sizes.rows, spans: sizes.spans, query_heads, kv_heads, size }
    }

    /// A layer norm if there is a `bias`, and otherwise an RMS norm.
    fn norm_rows(
        &self,
        x: &Hidden,
        gains: &Vector,
        bias: Option<&Vector>,
        epsilon: f32,
        out: &Operand,
    ) -> Result<()> {
        let RowWise { rows, width, at: [x, gains, out] } = self.checks().norm(x, gains, out)?;
        let bias = bias.map_or(Ok(ptr::null_mut()), |bias| self.checks().biases(bias, width))?;
        let (x, gains, bias, out) = (x.cast(), gains.cast(), bias.cast(), out.cast());
        // SAFETY: all have one width, and both buffers hold the rows.
        self.run(|queue| unsafe { native::norm(queue, x, gains, bias, epsilon, out, rows, width) })
    }

    /// Attends over `length` positions if that is given, and otherwise up to each row's own.
    fn attend(
        &self,
        qkv: &Operand,
        cache: &Cache,
        layer: usize,
        scale: f32,
        length: Option<Tokens>,
        out: &Operand,
    ) -> Result<()> {
        let checked = self.checks().attention(qkv, (cache, layer), scale, length, out)?;
        let (step, qkv, out) = (self.paged(&checked), checked.qkv.cast(), checked.other.cast());
        let length = length.map_or(0, |length| length.0);
        // SAFETY: the buffers hold the step's rows, and the cache every page that they reach.
        self.run(|queue| unsafe { native::attention(queue, step, qkv, scale, length, out) })
    }
}

fn routes(routes: &mut Option<Routes>) -> Result<&mut Routes> {
    let dense = || DeviceError::BadArguments("the queue's shape has no experts".into());
    routes.as_mut().ok_or_else(dense)
}

impl Queue<Sycl> for SyclQueue {
    fn begin(&mut self, batch: &Batch, _beside: bool) -> Result<()> {
        self.step.begin(batch)
    }

    fn upload(
        &mut self,
        slot: &mut Pinned,
        words: &[u32],
        target: Target,
        at: usize,
    ) -> Result<()> {
        let Launcher { context, stream } = &self.launcher;
        let buffer = if target == Target::Ids { &self.ids } else { &self.table };
        check::upload(words, slot.size(), at, buffer.len())?;
        // SAFETY: the words fit the buffer, and the slot keeps them until they are copied.
        let send = |from| unsafe { stream.copy(from, buffer.start().add(at), words.len()) };
        self.step.upload(words, target, at, || slot.pass(context, words, send))
    }

    fn upload_rows(
        &mut self,
        slot: &mut Pinned,
        values: &[f32],
        to: &mut Hidden,
        at: usize,
    ) -> Result<()> {
        let Launcher { context, stream } = &self.launcher;
        let row = self.checks().moved_rows(slot.size(), values, to, at)?.cast();
        // SAFETY: the rows fit the buffer, and the slot keeps them until they are copied.
        slot.pass(context, values, |from| unsafe { stream.copy(from, row, values.len()) })
    }

    fn download_rows(
        &mut self,
        slot: &mut Pinned,
        from: &Hidden,
        at: usize,
        values: &mut [f32],
    ) -> Result<()> {
        let (Launcher { context, stream }, count) = (&self.launcher, values.len());
        let row = self.checks().moved_rows(slot.size(), values, from, at)?.cast();
        slot.receive(context, values, |slot| {
            // SAFETY: the buffer holds the rows, and the slot has room for them.
            unsafe { stream.copy(row, slot, count) }.and(stream.wait())
        })
    }

    fn upload_pixels(&mut self, slot: &mut Pinned, bytes: &[u8], out: &mut Operand) -> Result<()> {
        let Launcher { context, stream } = &self.launcher;
        let RowWise { rows, width, at: [out] } = self.checks().pixels(slot.size(), bytes, out)?;
        slot.pass(context, bytes, |from| {
            // SAFETY: there is a byte for each number, and the slot keeps them until they are read.
            stream
                .run(|queue| unsafe { native::widen_pixels(queue, from, out.cast(), rows, width) })
                .map(Event)
        })
    }

    fn embed(&mut self, table: &Matrix, scale: f32, out: &mut Hidden) -> Result<()> {
        let RowWise { rows, width, at: [table, out] } = self.checks().embed(table, out)?;
        let (ids, table, out) = (self.ids.start(), table.cast(), out.cast());
        // SAFETY: every id has a row in the table, and `out` holds the rows.
        self.run(|queue| unsafe { native::embed(queue, ids, table, scale, out, rows, width) })
    }

    fn copy(
        &mut self,
        from: &Hidden,
        rows: Range<usize>,
        to: &mut Hidden,
        at: usize,
    ) -> Result<()> {
        let (from, to, count) = self.checks().copy(from, rows, to, at)?;
        // SAFETY: both hold those rows, and the borrows show that they are two buffers.
        unsafe { self.launcher.stream.copy::<f32>(from.cast(), to.cast(), count) }.map(drop)
    }

    fn norm(&mut self, x: &Hidden, gains: &Vector, epsilon: f32, out: &mut Operand) -> Result<()> {
        self.norm_rows(x, gains, None, epsilon, out)
    }

    fn layer_norm(
        &mut self,
        x: &Hidden,
        gains: &Vector,
        bias: &Vector,
        epsilon: f32,
        out: &mut Operand,
    ) -> Result<()> {
        self.norm_rows(x, gains, Some(bias), epsilon, out)
    }

    fn norm_heads(
        &mut self,
        qkv: &mut Operand,
        query_gains: &Vector,
        key_gains: &Vector,
        epsilon: f32,
    ) -> Result<()> {
        let RowWise { rows, at, .. } = self.checks().norm_heads(qkv, query_gains, key_gains)?;
        let (qkv, queries, keys) = (at[0].cast(), at[1].cast(), at[2].cast());
        let Heads { query, kv, size } = self.shape.heads;
        // SAFETY: `qkv` holds the rows, and the gains are as long as a head.
        self.run(|queue| unsafe {
            native::norm_heads(queue, qkv, queries, keys, epsilon, rows, query, kv, size)
        })
    }

    fn matmul(&mut self, x: &Operand, weights: &Matrix, out: &mut Operand) -> Result<()> {
        let product = self.product(x, weights)?;
        let out = self.checks().rows_of(out, product.outputs)?.cast();
        // SAFETY: the product is checked, and `out` holds it.
        self.run(|queue| unsafe { native::gemm(queue, product, out) })
    }

    fn matmul_add(
        &mut self,
        x: &Operand,
        weights: &Matrix,
        scale: f32,
        sum: &mut Hidden,
    ) -> Result<()> {
        let product = self.product(x, weights)?;
        let sum = self.checks().rows_of(sum, product.outputs)?.cast();
        // SAFETY: the product is checked, and `sum` holds it.
        self.run(|queue| unsafe { native::gemm_f32(queue, product, scale, true, sum) })
    }

    fn bias(&mut self, x: &mut Operand, bias: &Vector, activation: Activation) -> Result<()> {
        let RowWise { rows, width, at: [x, bias] } = self.checks().bias(x, bias)?;
        let gelu = match activation {
            Activation::Identity => false,
            Activation::Gelu => true,
        };
        // SAFETY: both have one width, and `x` holds the rows.
        self.run(|queue| unsafe { native::bias(queue, x.cast(), bias.cast(), gelu, rows, width) })
    }

    fn bias_add(&mut self, bias: &Vector, sum: &mut Hidden) -> Result<()> {
        let RowWise { rows, width, at: [sum, bias] } = self.checks().bias(sum, bias)?;
        // SAFETY: both have one width, and `sum` holds the rows.
        self.run(|queue| unsafe { native::bias_add(queue, sum.cast(), bias.cast(), rows, width) })
    }

    fn gated(&mut self, x: &Operand, weights: &Gated, out: &mut Operand) -> Result<()> {
        let product = self.product(x, &weights.0)?;
        let (rows, inner) = (product.rows, product.outputs / 2);
        let (pairs, out) = (self.pairs.start(), self.checks().rows_of(out, inner)?.cast());
        check::that(rows * product.outputs <= self.pairs.len(), || {
            format!("the queue has no room for {rows} gated rows of width {inner}")
        })?;
        // SAFETY: the product is checked, `pairs` holds it, and `out` holds half of it.
        self.run(|queue| unsafe {
            native::gemm_f32(queue, product, 1.0, false, pairs)?;
            native::gate(queue, pairs, out, rows, inner)
        })
    }

    fn rope_and_cache(
        &mut self,
        qkv: &mut Operand,
        frequencies: &Vector,
        cache: &Cache,
        layer: usize,
    ) -> Result<()> {
        let checked = self.checks().rope(qkv, frequencies, cache, layer)?;
        let (step, qkv, turns) = (self.paged(&checked), checked.qkv.cast(), checked.other.cast());
        // SAFETY: `qkv` holds the step's rows, and the cache their pages.
        self.run(|queue| unsafe { native::rope_and_cache(queue, step, qkv, turns) })
    }

    fn attention(
        &mut self,
        qkv: &Operand,
        cache: &Cache,
        layer: usize,
        scale: f32,
        out: &mut Operand,
    ) -> Result<()> {
        self.attend(qkv, cache, layer, scale, None, out)
    }

    fn full_attention(
        &mut self,
        qkv: &Operand,
        cache: &Cache,
        layer: usize,
        scale: f32,
        length: Tokens,
        out: &mut Operand,
    ) -> Result<()> {
        self.attend(qkv, cache, layer, scale, Some(length), out)
    }

    fn route(&mut self, x: &Operand, router: &Matrix) -> Result<()> {
        self.step.route(|rows| routes(&mut self.routes)?.choose(&self.launcher, rows, x, router))
    }

    fn experts(
        &mut self,
        x: &Operand,
        experts: &Experts,
        scale: f32,
        sum: &mut Hidden,
    ) -> Result<()> {
        let rows = self.step.routed_rows()?;
        // SAFETY: the routes are this step's.
        unsafe { routes(&mut self.routes)?.follow(&self.launcher, rows, x, experts, scale, sum) }
    }

    fn logits(
        &mut self,
        x: &Hidden,
        gains: &Vector,
        epsilon: f32,
        head: &Matrix,
        scale: f32,
    ) -> Result<()> {
        let (sizes, x, gains) = self.checks().logits(x, gains, head)?;
        let (x, gains, Shape { width, vocabulary, .. }) = (x.cast(), gains.cast(), self.shape);
        let product = self.launcher.product(sizes.outputs, &self.last_rows, head)?;
        if sizes.outputs == 0 {
            return Ok(());
        }

        let (table, normed, logits) =
            (self.table.start(), product.x.cast_mut(), self.logits.start());
        let count = sizes.outputs * vocabulary;
        // SAFETY: the table is whole, `x` holds its rows, and the queue's buffers have a row for
        // each span. Only `finish` shows the host's.
        unsafe {
            self.run(|queue| {
                native::norm_outputs(queue, table, sizes.spans, x, gains, epsilon, normed, width)?;
                native::gemm_f32(queue, product, scale, false, logits)
            })?;
            self.launcher.stream.copy(logits, self.host_logits.start(), count)?;
        }
        self.step.logits = count;
        Ok(())
    }

    fn finish(&mut self) -> Result<&[f32]> {
        let count = self.step.end();
        self.launcher.stream.wait()?;
        // SAFETY: the copy is done, and no other can start while the queue is borrowed.
        Ok(unsafe { slice::from_raw_parts(self.host_logits.start(), count) })
    }

    fn write(&mut self, x: &mut Hidden, values: &[f32]) -> Result<()> {
        self.launcher.stream.wait()?;
        x.write(values)
    }

    fn read(&mut self, x: &Hidden) -> Result<Vec<f32>> {
        self.launcher.stream.wait()?;
        x.read()
    }

    fn read_operand(&mut self, x: &Operand) -> Result<Vec<f32>> {
        self.launcher.stream.wait()?;
        x.read()
    }
}
