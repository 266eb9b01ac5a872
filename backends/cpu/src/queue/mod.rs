//! A lane's queue on the CPU. Every operation has finished by the time its call returns.

mod slots;

use std::ops::Range;
use std::sync::Arc;

use laneway_device::slots::SlotQueue;
use laneway_device::{
    Batch, Bytes, DeviceError, Lane, Op, Program, Queue, Result, RowBuffer, RowBuffers, Span, Step,
    Target, Weights, Workspace, check,
};

pub(crate) use self::slots::ExpertCacheState;
use crate::Cpu;
use crate::cache::{Cache, PAGE_SIZE};
use crate::grid::{Hidden, Operand};
use crate::memory::Memory;
use crate::ops::{Attending, Machine, ROUND, Routes};

/// A slot of the upload ring. The CPU copies directly, so a ring slot only enforces its size.
pub struct RingSlot(pub(crate) Bytes);

/// Runs one lane's operations on a [`Cpu`].
pub struct CpuQueue {
    machine: Arc<Machine>,
    step: Step,
    ids: Memory<u32>,
    /// Present if the program works on attention heads.
    attending: Option<Attending>,
    /// Present if the program has experts. The exception is a read queue with an expert cache,
    /// which has this memory only while it borrows expert slots.
    routes: Option<Routes>,
    /// Present if the queue was opened for an expert cache.
    expert_cache: Option<ExpertCacheState>,
    /// The step's rows that want logits.
    output_rows: Vec<usize>,
    /// The rows that want logits, after the final norm.
    normed_outputs: Operand,
    logits: Memory<f32>,
}

impl CpuQueue {
    pub(crate) fn new(
        cpu: &Cpu,
        lane: Lane,
        program: &Program,
        workspace: &Workspace,
        expert_cache: Option<ExpertCacheState>,
    ) -> Result<Self> {
        let (heap, machine, spans) = (&cpu.heap, cpu.machine.clone(), workspace.spans);
        let (vocabulary, width) = program.head().unwrap_or_default();
        let attending = |heads| Attending::new(heap, heads, workspace, machine.pool.threads());
        // With an expert cache, all of a step's rows go through the experts at once, and not
        // `ROUND` rows at a time. A read borrows the memory for its routes from the expert cache.
        let rows = workspace.rows.get();
        let round = if expert_cache.is_some() { rows } else { ROUND };
        let experts = program.experts().filter(|_| expert_cache.is_none() || lane == Lane::Decode);
        let routes = |shape| Routes::new(heap, shape, &cpu.batching, rows, round);
        Ok(Self {
            step: Step::new(program, workspace, PAGE_SIZE)?,
            ids: heap.sparse("token ids", &[rows])?,
            attending: program.heads().map(attending).transpose()?,
            routes: experts.map(routes).transpose()?,
            expert_cache,
            output_rows: check::reserved("spans", spans)?,
            normed_outputs: Operand::new(heap, "logits", spans, width)?,
            logits: heap.sparse("logits", &[spans, vocabulary])?,
            machine,
        })
    }

    /// Runs one operation, whose arguments [`Step::check`] has accepted.
    fn run_op(
        &mut self,
        op: Op,
        weights: &Weights<Cpu>,
        buffers: &mut RowBuffers<Cpu>,
        cache: Option<&Cache>,
    ) -> Result<()> {
        let (machine, rows) = (&*self.machine, self.step.sizes()?.rows);
        let attending = || self.attending.as_ref().ok_or_else(|| lacks("attention heads"));
        let cache = || cache.ok_or_else(|| lacks("KV cache"));
        match op {
            Op::Embed { table, scale, out } => {
                for (row, &id) in self.ids[..rows].iter().enumerate() {
                    let out = buffers[out].row_mut(row);
                    weights[table].read(id as usize, out);
                    out.iter_mut().for_each(|weight| *weight *= scale);
                }
            }
            Op::Norm { x, gains, epsilon, out } => {
                let (x, out) = (&buffers.hidden[x.index()], &mut buffers.operands[out.index()]);
                machine.norm(x, (rows, |row| row), &weights[gains], epsilon, out);
            }
            Op::LayerNorm { x, gains, bias, epsilon, out } => {
                let (x, out) = (&buffers.hidden[x.index()], &mut buffers.operands[out.index()]);
                machine.layer_norm((x, rows), [&weights[gains], &weights[bias]], epsilon, out);
            }
            Op::NormHeads { qkv, query_gains, key_gains, epsilon, .. } => {
                let gains = [&*weights[query_gains], &*weights[key_gains]];
                machine.norm_heads(&mut buffers[qkv], gains, epsilon, attending()?);
            }
            Op::Matmul { x, weights: matrix, out } => {
                let (x, out) = buffers.input_and_output(x, out);
                machine.matmul(x, rows, &weights[matrix], out);
            }
            Op::MatmulAdd { x, weights: matrix, scale, sum } => {
                let (x, sum) = (&buffers.operands[x.index()], &mut buffers.hidden[sum.index()]);
                machine.matmul_add(x, rows, &weights[matrix], scale, sum);
            }
            Op::Bias { x, bias, activation } => {
                machine.bias(&mut buffers[x], rows, &weights[bias], activation);
            }
            Op::BiasAdd { bias, sum } => machine.bias_add(&weights[bias], rows, &mut buffers[sum]),
            Op::Gated { x, weights: gated, out } => {
                let (x, out) = buffers.input_and_output(x, out);
                machine.matmul(x, rows, &weights[gated], out);
            }
            Op::SigmoidGate { x, weights: vector, out } => {
                let (x, out) = buffers.input_and_output(x, out);
                machine.sigmoid_gate(x, rows, &weights[vector], out);
            }
            Op::RopeAndCache { qkv, frequencies, kv_layer, .. } => {
                machine.rope(&mut buffers[qkv], &weights[frequencies], attending()?);
                machine.write_kv(&buffers[qkv], cache()?, kv_layer, attending()?);
            }
            Op::Attention { qkv, kv_layer, scale, length, out, .. } => {
                let ((qkv, out), cache) =
                    (buffers.input_and_output(qkv, out), (cache()?, kv_layer));
                machine.attention(qkv, cache, scale, length.map(|it| it.get()), attending()?, out);
            }
            Op::Route { x, router, renormalise, .. } => {
                let routes = self.routes.as_mut().ok_or_else(no_routes)?;
                check::that(rows <= routes.rows, || {
                    format!("the step has {rows} rows; the queue borrowed for {}", routes.rows)
                })?;
                machine.route(&buffers[x], rows, &weights[router], renormalise, routes);
                self.expert_cache.iter_mut().for_each(|state| state.expect(routes, rows));
                self.step.routed = true;
            }
            Op::Experts { x, experts, scale, sum } => {
                let (x, sum) = (&buffers.operands[x.index()], &mut buffers.hidden[sum.index()]);
                let routes = self.routes.as_mut().ok_or_else(no_routes)?;
                machine.experts((x, rows), &weights[experts], routes, scale, sum);
                self.expert_cache.iter_mut().for_each(|state| state.expect(routes, rows));
            }
            Op::Logits { x, gains, epsilon, head, scale } => {
                let (outputs, normed) = (self.output_rows.len(), &mut self.normed_outputs);
                let sources = (outputs, |output| self.output_rows[output]);
                machine.norm(&buffers[x], sources, &weights[gains], epsilon, normed);
                machine.scores(normed, outputs, &weights[head], scale, &mut self.logits);
                self.step.logits = outputs * weights[head].size.0;
            }
            _ => return Err(op.unsupported()),
        }
        Ok(())
    }
}

fn lacks(what: &str) -> DeviceError {
    DeviceError::BadArguments(format!("the queue has no {what}"))
}

fn no_routes() -> DeviceError {
    lacks("memory for routes: its program has no experts, or it has borrowed nothing")
}

impl Queue<Cpu> for CpuQueue {
    fn begin(&mut self, batch: &Batch, _beside: bool) -> Result<()> {
        self.step.begin(batch)?;
        let wanted = batch.spans().iter().filter(|span| span.output != Span::NO_OUTPUT);
        self.output_rows.clear();
        self.output_rows.extend(wanted.map(|span| (span.first_row + span.rows - 1) as usize));
        self.attending.iter_mut().for_each(|attending| attending.begin(batch));
        Ok(())
    }

    fn upload(&mut self, slot: &mut RingSlot, words: &[u32], to: Target, at: usize) -> Result<()> {
        check::fits_slot(words, slot.0)?;
        self.step.upload(words, to, at, || {
            // Only token ids need copying. `begin` has already given attention its own copy of the
            // batch's table.
            if to == Target::Ids {
                self.ids[at..][..words.len()].copy_from_slice(words);
            }
            Ok(())
        })
    }

    fn upload_rows(
        &mut self,
        slot: &mut RingSlot,
        values: &[f32],
        to: &mut Hidden,
        at: usize,
    ) -> Result<()> {
        check::upload_rows(values, slot.0, to.size(), at)?;
        for (row, values) in values.chunks(to.width().max(1)).enumerate() {
            to.row_mut(at + row).copy_from_slice(values);
        }
        Ok(())
    }

    fn download_rows(
        &mut self,
        slot: &mut RingSlot,
        from: &Hidden,
        at: usize,
        values: &mut [f32],
    ) -> Result<()> {
        check::upload_rows(values, slot.0, from.size(), at)?;
        for (row, values) in values.chunks_mut(from.width().max(1)).enumerate() {
            values.copy_from_slice(&from.row(at + row)[..from.width()]);
        }
        Ok(())
    }

    fn upload_pixels(&mut self, slot: &mut RingSlot, bytes: &[u8], to: &mut Operand) -> Result<()> {
        let rows = self.step.sizes()?.rows;
        check::upload_pixels(bytes, slot.0, rows, to.size())?;
        self.machine.pixels(bytes, rows, to);
        Ok(())
    }

    fn copy(
        &mut self,
        from: &Hidden,
        rows: Range<usize>,
        to: &mut Hidden,
        at: usize,
    ) -> Result<()> {
        check::copy(from.size(), &rows, to.size(), at)?;
        for (source, target) in rows.zip(at..) {
            to.row_mut(target).copy_from_slice(&from.row(source)[..from.width()]);
        }
        Ok(())
    }

    fn run(
        &mut self,
        program: &Program,
        sections: Range<usize>,
        weights: &Weights<Cpu>,
        buffers: &mut RowBuffers<Cpu>,
        cache: Option<&Cache>,
    ) -> Result<()> {
        let ops = self.step.check(program, sections, weights, buffers, cache)?;
        ops.iter().try_for_each(|&op| self.run_op(op, weights, buffers, cache))
    }

    fn slots(&mut self) -> Result<&mut dyn SlotQueue<Cpu>> {
        self.expert_cache()?;
        Ok(self)
    }

    fn finish(&mut self) -> Result<&[f32]> {
        Ok(&self.logits[..self.step.end()])
    }
}
