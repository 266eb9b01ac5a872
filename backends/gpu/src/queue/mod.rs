//! One lane's operations: each checks its arguments, then launches a kernel or a few.

mod attention;
mod cores;
mod launcher;
mod link;
mod marks;
mod matmuls;
mod outputs;
mod product;
mod ring;
mod routes;
mod slots;
mod sorted;
mod stage;
mod step;
mod turns;
mod windows;

use std::ops::Range;
use std::sync::Arc;

use laneway_device::slots::SlotQueue;
use laneway_device::{
    Activation, Batch, DeviceError, Draw, Drawn, Lane, Queue, Result, Shape, Target, Tokens,
    Workspace,
};
use laneway_kernels::Kernel;

use self::attention::{Addresses, Attention};
use self::launcher::{Launcher, arguments};
use self::matmuls::Matmuls;
pub(crate) use self::matmuls::Setup;
use self::outputs::Outputs;
pub(crate) use self::product::Weights;
use self::product::{Out, Product};
use self::routes::Routes;
use self::slots::Cached;
pub(crate) use self::slots::row_room;
pub use self::step::{Sizes, Step};
use crate::buffers::{Room, padded};
use crate::handles::{Buffer, Context, Module};
use crate::host::{Attending, Checks, RowWise};
use crate::{Cache, Driver, Experts, Gated, Gpu, Hidden, Matrix, Operand, Pinned, Vector};

/// Runs one lane's operations on a [`Gpu`].
#[derive(Debug)]
pub struct GpuQueue {
    launcher: Launcher,
    shape: Shape,
    step: Step,
    ids: Buffer,
    table: Buffer,
    attention: Attention,
    routes: Option<Routes>,
    matmuls: Matmuls,
    cached: Option<Cached>,
    outputs: Outputs,
}

impl GpuQueue {
    pub(crate) fn new(
        context: &Arc<Context>,
        module: Arc<Module>,
        setup: &Setup,
        lane: Lane,
        shape: &Shape,
        workspace: &Workspace,
        with_slots: bool,
    ) -> Result<Self> {
        let (rows, spans) = (workspace.rows.get(), workspace.spans);
        // A read beside an expert cache borrows the room for its routes.
        let experts = shape.experts.filter(|_| !(with_slots && lane == Lane::Read));
        let routes = experts.map(|it| Routes::new(&mut Room::Fresh(context), shape, it, rows));
        Ok(Self {
            launcher: Launcher::new(context, module, setup.programs.clone(), lane, shape.layers)?,
            shape: *shape,
            ids: Buffer::zeroed(context, "token ids", &[rows, 4])?,
            table: Buffer::zeroed(context, "a step's table", &[workspace.table_words, 4])?,
            attention: Attention::new(context, shape.heads, workspace)?,
            routes: routes.transpose()?,
            matmuls: Matmuls::new(context, setup, lane, shape, rows)?,
            cached: with_slots
                .then(|| Cached::new(context, setup, lane, shape, rows))
                .transpose()?,
            outputs: Outputs::new(context, shape, spans)?,
            step: Step::new(*workspace),
        })
    }

    fn checks(&self) -> Checks<'_, Buffer> {
        Checks { context: self.launcher.context(), step: &self.step, shape: &self.shape }
    }

    fn addresses(&self, Attending { qkv, cache, other, .. }: Attending<Buffer>) -> Addresses {
        Addresses { table: self.table.address(), qkv, cache, out: other }
    }

    fn multiply(&self, x: &Operand, weights: &Matrix, out: Out<'_>) -> Result<()> {
        let rows = self.step.sizes()?.rows;
        self.matmuls.dense(&self.launcher, Product { rows, x: &x.0, weights: weights.into(), out })
    }
}

fn existing<'a>(routes: Option<&'a Routes>, shape: &Shape) -> Result<&'a Routes> {
    let cause = match shape.experts {
        Some(_) => "the queue has not borrowed room for its routes",
        None => "the queue's shape has no experts",
    };
    routes.ok_or_else(|| DeviceError::BadArguments(cause.into()))
}

impl<D: Driver> Queue<Gpu<D>> for GpuQueue {
    fn begin(&mut self, batch: &Batch, beside: bool) -> Result<()> {
        self.step.begin(batch)?;
        self.launcher.switch(beside)
    }

    fn upload(
        &mut self,
        slot: &mut Pinned,
        words: &[u32],
        target: Target,
        at: usize,
    ) -> Result<()> {
        let buffer = if target == Target::Ids { &self.ids } else { &self.table };
        let stream = self.launcher.stream();
        self.step.upload(words, target, at, || {
            let to = buffer.address() + 4 * at as u64;
            // SAFETY: the step sends only what lies within itself, and so within the workspace.
            slot.send(stream, words, |from| unsafe { stream.copy(from, to, size_of_val(words)) })
        })
    }

    fn upload_rows(
        &mut self,
        slot: &mut Pinned,
        values: &[f32],
        to: &mut Hidden,
        at: usize,
    ) -> Result<()> {
        let (row, stream) =
            (self.checks().moved_rows(slot.size, values, to, at)?, self.launcher.stream());
        let mut runs = to.runs(values.len());
        // SAFETY: the slot holds the rows, and the buffer has room for them.
        slot.send(stream, values, |slot| unsafe {
            runs.try_for_each(|(there, here, size)| stream.copy(slot + there, row + here, size))
        })
    }

    fn download_rows(
        &mut self,
        slot: &mut Pinned,
        from: &Hidden,
        at: usize,
        values: &mut [f32],
    ) -> Result<()> {
        let (row, stream) =
            (self.checks().moved_rows(slot.size, values, from, at)?, self.launcher.stream());
        let mut runs = from.runs(values.len());
        // SAFETY: the buffer holds the rows, and the slot has room for them.
        slot.receive(stream, values, |slot| unsafe {
            runs.try_for_each(|(there, here, size)| stream.copy(row + here, slot + there, size))
        })
    }

    fn upload_pixels(&mut self, slot: &mut Pinned, bytes: &[u8], out: &mut Operand) -> Result<()> {
        let RowWise { rows, width, at: [out] } = self.checks().pixels(slot.size, bytes, out)?;
        slot.send(self.launcher.stream(), bytes, |from| {
            let arguments = arguments![from, out, width, padded(width)];
            // SAFETY: the slot and `out` both hold the rows.
            unsafe { self.launcher.launch(Kernel::CentrePixels, rows, arguments) }
        })
    }

    fn embed(&mut self, table: &Matrix, scale: f32, out: &mut Hidden) -> Result<()> {
        let RowWise { rows, width, at: [from, out] } = self.checks().embed(&table.stored, out)?;
        let (Self { launcher, ids, .. }, depth) = (&*self, padded(width));
        if table.parts.is_empty() {
            // SAFETY: every id has a row in the table, and `out` holds the rows.
            unsafe {
                launcher.launch(Kernel::Embed, rows, arguments![ids, from, scale, out, depth])?
            };
        }
        table.parts.iter().try_for_each(|part| {
            let from = from + part.at as u64;
            let arguments = arguments![ids, from, part.first, part.rows, scale, out, depth];
            // SAFETY: as above.
            unsafe { launcher.launch_for(part.bands, Kernel::EmbedBands, rows, arguments) }
        })
    }

    fn copy(
        &mut self,
        from: &Hidden,
        rows: Range<usize>,
        to: &mut Hidden,
        at: usize,
    ) -> Result<()> {
        let (from, to, count) = self.checks().copy(from, rows, to, at)?;
        // SAFETY: both buffers hold those rows.
        unsafe { self.launcher.stream().copy(from, to, 4 * count) }
    }

    fn norm(&mut self, x: &Hidden, gains: &Vector, epsilon: f32, out: &mut Operand) -> Result<()> {
        let RowWise { rows, width, at: [x, gains, out] } = self.checks().norm(x, gains, out)?;
        let arguments = arguments![x, gains, epsilon, out, width, padded(width)];
        // SAFETY: all three have one width, and both buffers hold the rows.
        unsafe { self.launcher.launch(Kernel::NormRows, rows, arguments) }
    }

    fn layer_norm(
        &mut self,
        x: &Hidden,
        gains: &Vector,
        bias: &Vector,
        epsilon: f32,
        out: &mut Operand,
    ) -> Result<()> {
        let RowWise { rows, width, at: [x, gains, out] } = self.checks().norm(x, gains, out)?;
        let bias = self.checks().biases(bias, width)?;
        let arguments = arguments![x, gains, bias, epsilon, out, width, padded(width)];
        // SAFETY: all four have one width, and both buffers hold the rows.
        unsafe { self.launcher.launch(Kernel::LayerNorm, rows, arguments) }
    }

    fn norm_heads(
        &mut self,
        qkv: &mut Operand,
        query_gains: &Vector,
        key_gains: &Vector,
        epsilon: f32,
    ) -> Result<()> {
        let checked = self.checks().norm_heads(qkv, query_gains, key_gains)?;
        let ([qkv, queries, keys], heads) = (checked.at, self.shape.heads);
        let arguments = arguments![qkv, queries, keys, epsilon, heads.query, heads.kv];
        // SAFETY: `qkv` holds the rows, and the gains are as long as a head.
        unsafe { self.launcher.launch(Kernel::NormHeads, checked.rows, arguments) }
    }

    fn matmul(&mut self, x: &Operand, weights: &Matrix, out: &mut Operand) -> Result<()> {
        self.multiply(x, weights, Out::Store(&out.0))
    }

    fn matmul_add(
        &mut self,
        x: &Operand,
        weights: &Matrix,
        scale: f32,
        sum: &mut Hidden,
    ) -> Result<()> {
        self.multiply(x, weights, Out::Add(&sum.0, scale))
    }

    fn bias(&mut self, x: &mut Operand, bias: &Vector, activation: Activation) -> Result<()> {
        let RowWise { rows, width, at: [x, bias] } = self.checks().bias(x, bias)?;
        let gelu = match activation {
            Activation::Identity => 0_usize,
            Activation::Gelu => 1,
        };
        let arguments = arguments![x, bias, gelu, padded(width)];
        // SAFETY: both have one width, and `x` holds the rows.
        unsafe { self.launcher.launch(Kernel::BiasOperand, rows, arguments) }
    }

    fn bias_add(&mut self, bias: &Vector, sum: &mut Hidden) -> Result<()> {
        let RowWise { rows, width, at: [sum, bias] } = self.checks().bias(sum, bias)?;
        // SAFETY: both have one width, and `sum` holds the rows.
        unsafe {
            self.launcher.launch(Kernel::BiasHidden, rows, arguments![sum, bias, padded(width)])
        }
    }

    fn gated(&mut self, x: &Operand, weights: &Gated, out: &mut Operand) -> Result<()> {
        self.multiply(x, &weights.0, Out::Gate(&out.0))
    }

    fn rope_and_cache(
        &mut self,
        qkv: &mut Operand,
        frequencies: &Vector,
        cache: &Cache,
        layer: usize,
    ) -> Result<()> {
        let Attending { sizes, qkv, cache, other } =
            self.checks().rope(qkv, frequencies, cache, layer)?;
        let (table, heads) = (&self.table, self.shape.heads);
        let arguments = arguments![table, sizes.spans, qkv, other, cache, heads.query, heads.kv];
        // SAFETY: the table is whole, `qkv` holds its rows, and the cache its pages.
        unsafe { self.launcher.launch(Kernel::RopeAndCache, sizes.rows, arguments) }
    }

    fn attention(
        &mut self,
        qkv: &Operand,
        cache: &Cache,
        layer: usize,
        scale: f32,
        out: &mut Operand,
    ) -> Result<()> {
        let checked = self.checks().attention(qkv, (cache, layer), scale, None, out)?;
        let (sizes, addresses) = (checked.sizes, self.addresses(checked));
        // SAFETY: the table is whole, the buffers hold its rows, and the cache its pages.
        unsafe { self.attention.run(&self.launcher, sizes, addresses, scale) }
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
        let checked = self.checks().attention(qkv, (cache, layer), scale, Some(length), out)?;
        let (sizes, addresses) = (checked.sizes, self.addresses(checked));
        // SAFETY: as in `attention`, and the cache holds each span's pages as far as `length`.
        unsafe { self.attention.run_fully(&self.launcher, sizes, addresses, scale, length) }
    }

    fn route(&mut self, x: &Operand, router: &Matrix) -> Result<()> {
        self.matmuls.forget();
        self.cached.iter_mut().for_each(|cached| cached.windows.forget());
        let Self { step, routes, shape, launcher, .. } = self;
        step.route(|rows| existing(routes.as_ref(), shape)?.choose(launcher, rows, x, router))
    }

    fn experts(
        &mut self,
        x: &Operand,
        experts: &Experts,
        scale: f32,
        sum: &mut Hidden,
    ) -> Result<()> {
        let rows = self.step.routed_rows()?;
        let Self { launcher, routes, matmuls, shape, .. } = self;
        let routes = existing(routes.as_ref(), shape)?;
        matmuls.forget();
        // SAFETY: the routes are this step's, and every expert has a slot.
        unsafe { matmuls.run(launcher, routes, (x, rows), routes.whole(rows, experts)?)? };
        matmuls.combine(launcher, routes, rows, scale, sum)
    }

    fn slots(&mut self) -> Result<&mut dyn SlotQueue<Gpu<D>>> {
        slots::cached(&mut self.cached)?;
        Ok(self)
    }

    fn logits(
        &mut self,
        x: &Hidden,
        gains: &Vector,
        epsilon: f32,
        head: &Matrix,
        scale: f32,
    ) -> Result<()> {
        let (sizes, x, gains) = self.checks().logits(x, gains, &head.stored)?;
        let Shape { width, vocabulary, .. } = self.shape;
        if sizes.outputs == 0 {
            return Ok(());
        }

        let Self { launcher, table, outputs: Outputs { last_rows, logits, .. }, .. } = self;
        let arguments =
            arguments![&*table, x, gains, epsilon, &last_rows.buffer, width, padded(width)];
        // SAFETY: the table is whole, `x` holds its rows, and `last_rows` has one for each span.
        unsafe { launcher.launch(Kernel::NormOutputs, sizes.spans, arguments)? };
        let out = Out::Scores(logits, scale);
        Product { rows: sizes.outputs, x: last_rows, weights: head.into(), out }.run(launcher)?;
        self.step.logits = sizes.outputs * vocabulary;
        Ok(())
    }

    fn sample(&mut self, draws: &[Draw]) -> Result<Option<&[Drawn]>> {
        self.outputs.sample(&self.launcher, &mut self.step.logits, draws)
    }

    fn finish(&mut self) -> Result<&[f32]> {
        self.outputs.logits(&self.launcher, self.step.end())
    }

    fn write(&mut self, x: &mut Hidden, values: &[f32]) -> Result<()> {
        self.launcher.wait()?;
        x.write(values)
    }

    fn read(&mut self, x: &Hidden) -> Result<Vec<f32>> {
        self.launcher.wait()?;
        x.read()
    }

    fn read_operand(&mut self, x: &Operand) -> Result<Vec<f32>> {
        self.launcher.wait()?;
        x.read()
    }
}
