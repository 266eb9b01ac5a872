//! One lane's operations: each checks its arguments, then queues a kernel or a call to oneMKL.

mod experts;
mod launcher;

use std::ops::Range;
use std::sync::Arc;
use std::{ptr, slice};

use half::bf16;
use laneway_device::{
    Activation, Batch, DeviceError, Heads, Queue, Result, Shape, Target, Tokens, Workspace, check,
};
use laneway_gpu::Step;

pub(super) use self::experts::Batching;
use self::experts::Routes;
use self::launcher::Launcher;
use super::buffers::Grid;
use super::driver::{Buffer, Context, Event, Number, Place};
use super::native::{self, Paged};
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
    last_rows: Grid<u16>,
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

    fn rows(&self) -> Result<usize> {
        Ok(self.step.sizes()?.rows)
    }

    /// The start of `grid`, if it holds the step's rows at this `width`.
    fn rows_of<T: Number>(&self, grid: &Grid<T>, width: usize) -> Result<*mut T> {
        grid.holding(&self.launcher.context, self.rows()?, width)
    }

    /// The start of `vector`, if it has `len` numbers, each a `what`.
    fn list(&self, what: &str, vector: &Vector, len: usize) -> Result<*const f32> {
        vector.holding(&self.launcher.context, what, len)
    }

    fn run(&self, call: impl FnOnce(&native::Queue) -> oneapi_rs::sycl::Result<()>) -> Result<()> {
        self.launcher.stream.run(call)
    }

    /// The step's view of `layer`, if the device has the whole table and the cache its pages.
    fn paged(&self, cache: &Cache, layer: usize) -> Result<Paged> {
        let (sizes, heads) = (self.step.with_table()?, self.shape.heads);
        check::index("page", sizes.last_page, cache.pages.get())?;
        Ok(Paged {
            table: self.table.start(),
            cache: cache.layer(&self.launcher.context, layer, heads)?,
            rows: sizes.rows,
            spans: sizes.spans,
            query_heads: heads.query,
            kv_heads: heads.kv,
            size: heads.size,
        })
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
        let (rows, width) = (self.rows()?, x.0.width);
        let (x, out) = (self.rows_of(&x.0, width)?, self.rows_of(&out.0, width)?);
        let gains = self.list("gains", gains, width)?;
        let bias = bias.map_or(Ok(ptr::null()), |bias| self.list("biases", bias, width))?;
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
        let (step, heads) = (self.paged(cache, layer)?, self.shape.heads);
        length.map_or(Ok(()), |length| self.step.reach(length, cache.pages))?;
        let qkv = self.rows_of(&qkv.0, heads.qkv_width())?;
        let out = self.rows_of(&out.0, heads.query_width())?;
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
        check::upload_rows(values, slot.size(), to.0.size(), at)?;
        to.0.buffer.on(context)?;
        // SAFETY: the rows fit the buffer, and the slot keeps them until they are copied.
        slot.pass(context, values, |from| unsafe { stream.copy(from, to.0.row(at), values.len()) })
    }

    fn download_rows(
        &mut self,
        slot: &mut Pinned,
        from: &Hidden,
        at: usize,
        values: &mut [f32],
    ) -> Result<()> {
        let (Launcher { context, stream }, count) = (&self.launcher, values.len());
        check::upload_rows(values, slot.size(), from.0.size(), at)?;
        from.0.buffer.on(context)?;
        slot.receive(context, values, |slot| {
            // SAFETY: the buffer holds the rows, and the slot has room for them.
            unsafe { stream.copy(from.0.row(at), slot, count) }.and(stream.wait())
        })
    }

    fn upload_pixels(&mut self, slot: &mut Pinned, bytes: &[u8], out: &mut Operand) -> Result<()> {
        let (Launcher { context, stream }, rows, width) =
            (&self.launcher, self.rows()?, out.0.width);
        check::upload_pixels(bytes, slot.size(), rows, out.0.size())?;
        let out = self.rows_of(&out.0, width)?;
        slot.pass(context, bytes, |from| {
            // SAFETY: there is a byte for each number, and the slot keeps them until they are read.
            stream
                .run(|queue| unsafe { native::widen_pixels(queue, from, out, rows, width) })
                .map(Event)
        })
    }

    fn embed(&mut self, table: &Matrix, scale: f32, out: &mut Hidden) -> Result<()> {
        let (rows, width) = (self.step.with_ids(table.outputs)?.rows, table.inputs);
        let (ids, out) = (self.ids.start(), self.rows_of(&out.0, width)?);
        let table = table.buffer.on(&self.launcher.context)?;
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
        let (Launcher { context, stream }, from, to) = (&self.launcher, &from.0, &to.0);
        check::copy(from.size(), &rows, to.size(), at)?;
        from.buffer.on(context).and(to.buffer.on(context))?;
        // SAFETY: both hold those rows, and the borrows show that they are two buffers.
        unsafe { stream.copy(from.row(rows.start), to.row(at), rows.len() * to.width) }.map(drop)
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
        let (rows, heads @ Heads { query, kv, size }) = (self.rows()?, self.shape.heads);
        let qkv = self.rows_of(&qkv.0, heads.qkv_width())?;
        let queries = self.list("gains for queries", query_gains, size)?;
        let keys = self.list("gains for keys", key_gains, size)?;
        // SAFETY: `qkv` holds the rows, and the gains are as long as a head.
        self.run(|queue| unsafe {
            native::norm_heads(queue, qkv, queries, keys, epsilon, rows, query, kv, size)
        })
    }

    fn matmul(&mut self, x: &Operand, weights: &Matrix, out: &mut Operand) -> Result<()> {
        let product = self.launcher.product(self.rows()?, &x.0, weights)?;
        let out = self.rows_of(&out.0, product.outputs)?;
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
        let product = self.launcher.product(self.rows()?, &x.0, weights)?;
        let sum = self.rows_of(&sum.0, product.outputs)?;
        // SAFETY: the product is checked, and `sum` holds it.
        self.run(|queue| unsafe { native::gemm_f32(queue, product, scale, true, sum) })
    }

    fn bias(&mut self, x: &mut Operand, bias: &Vector, activation: Activation) -> Result<()> {
        let (rows, width) = (self.rows()?, x.0.width);
        let (x, bias) = (self.rows_of(&x.0, width)?, self.list("biases", bias, width)?);
        let gelu = match activation {
            Activation::Identity => false,
            Activation::Gelu => true,
        };
        // SAFETY: both have one width, and `x` holds the rows.
        self.run(|queue| unsafe { native::bias(queue, x, bias, gelu, rows, width) })
    }

    fn bias_add(&mut self, bias: &Vector, sum: &mut Hidden) -> Result<()> {
        let (rows, width) = (self.rows()?, sum.0.width);
        let (sum, bias) = (self.rows_of(&sum.0, width)?, self.list("biases", bias, width)?);
        // SAFETY: both have one width, and `sum` holds the rows.
        self.run(|queue| unsafe { native::bias_add(queue, sum, bias, rows, width) })
    }

    fn gated(&mut self, x: &Operand, weights: &Gated, out: &mut Operand) -> Result<()> {
        let (rows, inner) = (self.rows()?, weights.0.outputs / 2);
        let product = self.launcher.product(rows, &x.0, &weights.0)?;
        let (pairs, out) = (self.pairs.start(), self.rows_of(&out.0, inner)?);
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
        let (step, heads) = (self.paged(cache, layer)?, self.shape.heads);
        let qkv = self.rows_of(&qkv.0, heads.qkv_width())?;
        let frequencies = self.list("frequencies", frequencies, heads.size / 2)?;
        // SAFETY: `qkv` holds the step's rows, and the cache their pages.
        self.run(|queue| unsafe { native::rope_and_cache(queue, step, qkv, frequencies) })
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
        self.step.routed = false;
        let rows = self.rows()?;
        routes(&mut self.routes)?.choose(&self.launcher, rows, x, router)?;
        self.step.routed = true;
        Ok(())
    }

    fn experts(
        &mut self,
        x: &Operand,
        experts: &Experts,
        scale: f32,
        sum: &mut Hidden,
    ) -> Result<()> {
        let rows = self.rows()?;
        check::that(self.step.routed, || "the step's rows have not been routed".into())?;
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
        let (sizes, Shape { width, vocabulary, .. }) = (self.step.with_table()?, self.shape);
        check::matrix("the head", head.size(), (vocabulary, width))?;
        let (x, gains) = (self.rows_of(&x.0, width)?, self.list("gains", gains, width)?);
        let product = self.launcher.product(sizes.outputs, &self.last_rows, head)?;
        if sizes.outputs == 0 {
            return Ok(());
        }

        let (table, normed, logits) =
            (self.table.start(), self.last_rows.row(0), self.logits.start());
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
        check::write(values, x.0.size(), 0)?;
        self.launcher.stream.wait()?;
        x.0.buffer.write(0, values)
    }

    fn read(&mut self, x: &Hidden) -> Result<Vec<f32>> {
        self.launcher.stream.wait()?;
        x.0.buffer.read()
    }

    fn read_operand(&mut self, x: &Operand) -> Result<Vec<f32>> {
        self.launcher.stream.wait()?;
        Ok(x.0.buffer.read()?.into_iter().map(|bits| bf16::from_bits(bits).to_f32()).collect())
    }
}
