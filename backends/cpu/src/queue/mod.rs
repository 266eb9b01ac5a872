//! A lane's queue on the CPU. Every operation has finished by the time its call returns.

mod ops;
mod slots;

use std::ops::Range;
use std::sync::Arc;

use laneway_device::slots::SlotQueue;
use laneway_device::{
    Batch, Bytes, Lane, Program, Queue, Result, RowBuffer, RowBuffers, Span, Step, Target, Weights,
    Workspace, check,
};

pub(crate) use self::slots::ExpertCacheState;
use crate::Cpu;
use crate::cache::{Cache, PAGE_SIZE};
use crate::grid::{Hidden, Operand};
use crate::memory::Memory;
use crate::ops::{Attending, Choosing, Machine, ROUND, Routes};
use crate::scratch::PerThread;

/// A slot of the upload ring. The CPU copies directly, so a ring slot only enforces its size.
pub struct RingSlot(pub(crate) Bytes);

/// Runs one lane's operations on a [`Cpu`].
pub struct CpuQueue {
    machine: Arc<Machine>,
    step: Step,
    ids: Memory<u32>,
    /// Present if the program works on attention heads.
    attending: Option<Attending>,
    /// Present if the program has an indexer.
    choosing: Option<Choosing>,
    scratch: PerThread<f32>,
    /// Present if the program has experts. The exception is a read queue with an expert cache,
    /// which has this memory only while it borrows expert slots.
    routes: Option<Routes>,
    /// Present if the queue was opened for an expert cache.
    expert_cache: Option<ExpertCacheState>,
    /// The step's rows that want logits.
    output_rows: Vec<usize>,
    /// The rows that want logits, after any final norm.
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
        let threads = machine.pool.threads();
        let attending = |heads| Attending::new(heap, heads, workspace, threads);
        let choosing = |sizes| Choosing::new(heap, sizes, workspace, threads);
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
            choosing: program.heads().zip(program.indexer()).map(choosing).transpose()?,
            scratch: PerThread::new(
                heap,
                "scratch memory",
                threads,
                ops::scratch_numbers(program),
            )?,
            routes: experts.map(routes).transpose()?,
            expert_cache,
            output_rows: check::reserved("spans", spans)?,
            normed_outputs: Operand::new(heap, "logits", spans, width)?,
            logits: heap.sparse("logits", &[spans, vocabulary])?,
            machine,
        })
    }
}

impl Queue<Cpu> for CpuQueue {
    fn begin(&mut self, batch: &Batch, _beside: bool) -> Result<()> {
        self.step.begin(batch)?;
        let wanted = batch.spans().iter().filter(|span| span.output != Span::NO_OUTPUT);
        self.output_rows.clear();
        self.output_rows.extend(wanted.map(|span| (span.first_row + span.rows - 1) as usize));
        let coordinates_at = self.step.sizes()?.coordinates_at;
        self.attending.iter_mut().for_each(|attending| attending.begin(batch, coordinates_at));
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
        ops.iter().try_for_each(|&op| self.run_op(op, program, weights, buffers, cache))
    }

    fn slots(&mut self) -> Result<&mut dyn SlotQueue<Cpu>> {
        self.expert_cache()?;
        Ok(self)
    }

    fn finish(&mut self) -> Result<&[f32]> {
        Ok(&self.logits[..self.step.end()])
    }
}
