//! A lane's queue: it checks each operation's arguments, and runs it at once.

mod slots;

use std::ops::Range;
use std::sync::Arc;

use laneway_device::slots::SlotQueue;
use laneway_device::{
    Activation, Batch, Bytes, DeviceError, Queue, Result, Shape, Span, Target, Tokens, Workspace,
    check,
};

use self::slots::Link;
use crate::Cpu;
use crate::cache::{Cache, PAGE_SIZE};
use crate::grid::{Grid, Hidden, Operand};
use crate::memory::{Memory, reserved};
use crate::ops::{Attending, Machine, ROUND, Routes};
use crate::weights::{Experts, Gated, Matrix};

/// A slot of the upload ring. The CPU needs no staging, so only its size is kept, and enforced.
pub struct Slot(pub(crate) Bytes);

/// Runs one lane's operations on a [`Cpu`].
pub struct CpuQueue {
    machine: Arc<Machine>,
    shape: Shape,
    workspace: Workspace,
    ids: Memory<u32>,
    attending: Attending,
    routes: Option<Routes>,
    /// What it has for an expert cache, if it was opened for one.
    link: Option<Link>,
    /// The normed rows that the logits come from.
    last_rows: Operand,
    logits: Memory<f32>,
    // The rest describes the current step.
    rows: usize,
    spans: Vec<Span>,
    table_words: usize,
    /// The row that each output comes from.
    outputs: Vec<usize>,
    routed: bool,
    logits_ready: usize,
}

impl CpuQueue {
    pub(crate) fn new(cpu: &Cpu, shape: &Shape, workspace: &Workspace) -> Result<Self> {
        let rows = workspace.rows.get();
        let routes = |experts| Routes::new(&cpu.heap, (shape, experts), &cpu.batching, rows, ROUND);
        let routes = shape.experts.map(routes).transpose()?;
        Ok(Self { routes, ..Self::without_routes(cpu, shape, workspace)? })
    }

    fn without_routes(cpu: &Cpu, shape: &Shape, workspace: &Workspace) -> Result<Self> {
        let (heap, machine) = (&cpu.heap, cpu.machine.clone());
        let (rows, spans) = (workspace.rows.get(), workspace.spans);
        Ok(Self {
            shape: *shape,
            workspace: *workspace,
            ids: heap.sparse("token ids", &[rows])?,
            attending: Attending::new(heap, shape.heads, workspace, machine.pool.threads())?,
            routes: None,
            link: None,
            last_rows: Operand::new(heap, "logits", spans, shape.width)?,
            logits: heap.sparse("logits", &[spans, shape.vocabulary])?,
            rows: 0,
            table_words: 0,
            spans: reserved("spans", spans)?,
            outputs: reserved("spans", spans)?,
            routed: false,
            logits_ready: 0,
            machine,
        })
    }

    /// Checks that `grid` holds the step's rows at `width`.
    fn fits(&self, what: &str, grid: &Grid, width: usize) -> Result<()> {
        check::buffer(what, grid.size(), (self.rows, width))
    }

    fn fits_product(&self, x: &Operand, weights: &Matrix, out: &Grid) -> Result<()> {
        self.fits("the product's input", &x.0, weights.size.1)?;
        self.fits("the product's output", out, weights.size.0)
    }

    fn fits_heads(&self, qkv: &Operand) -> Result<()> {
        self.fits("the buffer of queries, keys and values", &qkv.0, self.shape.heads.qkv_width())
    }

    fn fits_cache(&self, qkv: &Operand, cache: &Cache, layer: usize) -> Result<()> {
        self.fits_heads(qkv)?;
        check::that(cache.layout.heads == self.shape.heads, || "the cache has other heads".into())?;
        check::index("layer", layer, cache.layout.layers)?;
        check::pages(&self.spans, &self.attending.table, PAGE_SIZE, cache.pages)
    }
}

fn no_experts() -> DeviceError {
    DeviceError::BadArguments("the queue's model has no experts, or it has borrowed no room".into())
}

impl Queue<Cpu> for CpuQueue {
    fn begin(&mut self, batch: &Batch, _beside: bool) -> Result<()> {
        check::batch(batch, &self.workspace, PAGE_SIZE)?;
        (self.rows, self.routed, self.logits_ready) = (batch.rows(), false, 0);
        self.table_words = batch.table().len();
        batch.spans().clone_into(&mut self.spans);
        let wanted = self.spans.iter().filter(|span| span.output != Span::NO_OUTPUT);
        self.outputs.clear();
        self.outputs.extend(wanted.map(|span| (span.first_row + span.rows - 1) as usize));
        self.attending.begin(&self.spans);
        Ok(())
    }

    fn upload(&mut self, slot: &mut Slot, words: &[u32], target: Target, at: usize) -> Result<()> {
        let target = match target {
            Target::Ids => &mut self.ids,
            Target::Table => &mut self.attending.table,
            _ => return Err(DeviceError::Unsupported(format!("uploads to {target:?}"))),
        };
        check::upload(words, slot.0, at, target.len())?;
        target[at..][..words.len()].copy_from_slice(words);
        Ok(())
    }

    fn upload_rows(
        &mut self,
        slot: &mut Slot,
        values: &[f32],
        Hidden(to): &mut Hidden,
        at: usize,
    ) -> Result<()> {
        check::upload_rows(values, slot.0, to.size(), at)?;
        to.write(values, at);
        Ok(())
    }

    fn download_rows(
        &mut self,
        slot: &mut Slot,
        Hidden(from): &Hidden,
        at: usize,
        values: &mut [f32],
    ) -> Result<()> {
        check::upload_rows(values, slot.0, from.size(), at)?;
        for (row, values) in values.chunks_mut(from.width().max(1)).enumerate() {
            values.copy_from_slice(&from.row(at + row)[..from.width()]);
        }
        Ok(())
    }

    fn upload_pixels(&mut self, slot: &mut Slot, bytes: &[u8], out: &mut Operand) -> Result<()> {
        check::upload_pixels(bytes, slot.0, self.rows, out.0.size())?;
        self.machine.pixels(bytes, self.rows, out);
        Ok(())
    }

    fn embed(&mut self, table: &Matrix, scale: f32, Hidden(out): &mut Hidden) -> Result<()> {
        self.fits("the embedding's output", out, table.size.1)?;
        let ids = &self.ids[..self.rows];
        ids.iter().try_for_each(|&id| check::index("token id", id as usize, table.size.0))?;
        for (row, &id) in ids.iter().enumerate() {
            table.read(id as usize, out.row_mut(row));
            out.row_mut(row).iter_mut().for_each(|weight| *weight *= scale);
        }
        Ok(())
    }

    fn copy(
        &mut self,
        from: &Hidden,
        rows: Range<usize>,
        to: &mut Hidden,
        at: usize,
    ) -> Result<()> {
        check::copy(from.0.size(), &rows, to.0.size(), at)?;
        for (source, target) in rows.zip(at..) {
            to.0.row_mut(target).copy_from_slice(&from.0.row(source)[..from.0.width()]);
        }
        Ok(())
    }

    fn norm(
        &mut self,
        x: &Hidden,
        gains: &Vec<f32>,
        epsilon: f32,
        out: &mut Operand,
    ) -> Result<()> {
        self.fits("the norm's input", &x.0, gains.len())?;
        self.fits("the norm's output", &out.0, gains.len())?;
        self.machine.norm(x, (self.rows, |row| row), gains, epsilon, out);
        Ok(())
    }

    fn layer_norm(
        &mut self,
        x: &Hidden,
        gains: &Vec<f32>,
        bias: &Vec<f32>,
        epsilon: f32,
        out: &mut Operand,
    ) -> Result<()> {
        self.fits("the norm's input", &x.0, gains.len())?;
        self.fits("the norm's output", &out.0, gains.len())?;
        check::equal("the length of the norm's bias", bias.len(), gains.len())?;
        self.machine.layer_norm((x, self.rows), [gains, bias], epsilon, out);
        Ok(())
    }

    fn norm_heads(
        &mut self,
        qkv: &mut Operand,
        query_gains: &Vec<f32>,
        key_gains: &Vec<f32>,
        epsilon: f32,
    ) -> Result<()> {
        self.fits_heads(qkv)?;
        check::head_gains(self.shape.heads, query_gains.len(), key_gains.len())?;
        self.machine.norm_heads(qkv, [query_gains, key_gains], epsilon, &self.attending);
        Ok(())
    }

    fn matmul(&mut self, x: &Operand, weights: &Matrix, out: &mut Operand) -> Result<()> {
        self.fits_product(x, weights, &out.0)?;
        self.machine.matmul(x, self.rows, weights, out);
        Ok(())
    }

    fn matmul_add(
        &mut self,
        x: &Operand,
        weights: &Matrix,
        scale: f32,
        sum: &mut Hidden,
    ) -> Result<()> {
        self.fits_product(x, weights, &sum.0)?;
        self.machine.matmul_add(x, self.rows, weights, scale, sum);
        Ok(())
    }

    fn bias(&mut self, x: &mut Operand, bias: &Vec<f32>, activation: Activation) -> Result<()> {
        self.fits("the buffer that takes a bias", &x.0, bias.len())?;
        self.machine.bias(x, self.rows, bias, activation);
        Ok(())
    }

    fn bias_add(&mut self, bias: &Vec<f32>, sum: &mut Hidden) -> Result<()> {
        self.fits("the buffer that takes a bias", &sum.0, bias.len())?;
        self.machine.bias_add(bias, self.rows, sum);
        Ok(())
    }

    fn gated(&mut self, x: &Operand, weights: &Gated, out: &mut Operand) -> Result<()> {
        self.fits_product(x, &weights.0, &out.0)?;
        self.machine.gated(x, self.rows, weights, out);
        Ok(())
    }

    fn rope_and_cache(
        &mut self,
        qkv: &mut Operand,
        frequencies: &Vec<f32>,
        cache: &Cache,
        layer: usize,
    ) -> Result<()> {
        self.fits_cache(qkv, cache, layer)?;
        check::equal("the number of frequencies", frequencies.len(), self.shape.heads.size / 2)?;
        self.machine.rope(qkv, frequencies, &self.attending);
        self.machine.remember(qkv, cache, layer, &self.attending);
        Ok(())
    }

    fn attention(
        &mut self,
        qkv: &Operand,
        cache: &Cache,
        layer: usize,
        scale: f32,
        out: &mut Operand,
    ) -> Result<()> {
        self.fits_cache(qkv, cache, layer)?;
        self.fits("attention's output", &out.0, self.shape.heads.query_width())?;
        self.machine.attention(qkv, (cache, layer), scale, None, &self.attending, out);
        Ok(())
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
        self.fits_cache(qkv, cache, layer)?;
        self.fits("attention's output", &out.0, self.shape.heads.query_width())?;
        let (step, context) = (&self.attending, self.workspace.context);
        let table = &step.table[..self.table_words];
        check::reach(&self.spans, table, PAGE_SIZE, cache.pages, length, context)?;
        self.machine.attention(qkv, (cache, layer), scale, Some(length.get()), step, out);
        Ok(())
    }

    fn route(&mut self, x: &Operand, router: &Matrix) -> Result<()> {
        self.fits("the router's input", &x.0, router.size.1)?;
        let routes = self.routes.as_mut().ok_or_else(no_experts)?;
        check::matrix("the router", router.size, (routes.shape.count, self.shape.width))?;
        check::that(self.rows <= routes.rows, || {
            format!("the step has {} rows; the queue borrowed for {}", self.rows, routes.rows)
        })?;
        self.machine.route(x, self.rows, router, routes);
        if let Some(link) = &mut self.link {
            link.expect(routes, self.rows);
        }
        self.routed = true;
        Ok(())
    }

    fn experts(
        &mut self,
        x: &Operand,
        experts: &Experts,
        scale: f32,
        sum: &mut Hidden,
    ) -> Result<()> {
        let Shape { width, inner, .. } = self.shape;
        self.fits("the experts' input", &x.0, width)?;
        self.fits("the experts' output", &sum.0, width)?;
        let routes = self.routes.as_mut().ok_or_else(no_experts)?;
        check::equal("the number of experts", experts.count, routes.shape.count)?;
        check::matrix("an expert's gate matrix", experts.gated.0.size, (inner, width))?;
        check::that(self.routed, || "this step's rows have not been routed".into())?;
        self.machine.experts((x, self.rows), experts, routes, scale, sum);
        if let Some(link) = &mut self.link {
            link.expect(routes, self.rows);
        }
        Ok(())
    }

    fn slots(&mut self) -> Result<&mut dyn SlotQueue<Cpu>> {
        self.link()?;
        Ok(self)
    }

    fn logits(
        &mut self,
        x: &Hidden,
        gains: &Vec<f32>,
        epsilon: f32,
        head: &Matrix,
        scale: f32,
    ) -> Result<()> {
        let Shape { width, vocabulary, .. } = self.shape;
        self.fits("the head's input", &x.0, width)?;
        check::equal("the number of gains", gains.len(), width)?;
        check::matrix("the head", head.size, (vocabulary, width))?;
        let rows = self.outputs.len();
        self.machine.norm(x, (rows, |row| self.outputs[row]), gains, epsilon, &mut self.last_rows);
        self.machine.scores(&self.last_rows, rows, head, scale, &mut self.logits);
        self.logits_ready = rows * vocabulary;
        Ok(())
    }

    fn finish(&mut self) -> Result<&[f32]> {
        Ok(&self.logits[..std::mem::take(&mut self.logits_ready)])
    }

    fn write(&mut self, Hidden(x): &mut Hidden, values: &[f32]) -> Result<()> {
        check::write(values, x.size(), 0)?;
        x.write(values, 0);
        Ok(())
    }

    fn read(&mut self, Hidden(x): &Hidden) -> Result<Vec<f32>> {
        let (rows, width) = x.size();
        Ok((0..rows).flat_map(|row| &x.row(row)[..width]).copied().collect())
    }

    fn read_operand(&mut self, Operand(x, _): &Operand) -> Result<Vec<f32>> {
        let (rows, width) = x.size();
        let mut numbers = vec![0.0; rows * width];
        for (row, numbers) in numbers.chunks_mut(width.max(1)).enumerate() {
            self.machine.kernels.widen(x.row(row), numbers);
        }
        Ok(numbers)
    }
}
