//! One lane's queue on a SYCL device: its scratch memory, and the copies to and from the host.
//!
//! `ops.rs` turns each operation into kernels and calls to oneMKL.

mod experts;
mod launcher;
mod ops;

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use laneway_device::{
    Batch, Batching, Op, Program, Queue, Result, RowBuffer, RowBuffers, Step, Target, Tokens,
    Weights, Workspace, check,
};

use self::experts::{Routes, route_size};
use self::launcher::Launcher;
use self::ops::kernels;
pub(super) use self::ops::supports;
use super::driver::{Buffer, Context, Event, Location};
use super::native::PAGE;
use super::{Cache, Hidden, Operand, Pinned, Sycl};

/// Runs one lane's operations on a [`Sycl`] device.
#[derive(Debug)]
pub struct SyclQueue {
    launcher: Launcher,
    step: Step,
    ids: Buffer<u32>,
    table: Buffer<u32>,
    /// The results of a gate matrix and an up matrix, before they are multiplied together.
    pairs: Buffer<f32>,
    routes: Option<Routes>,
    /// The normed last row of each span with an output, in bf16.
    last_rows: Buffer<u16>,
    logits: Buffer<f32>,
    host_logits: Buffer<f32>,
}

impl SyclQueue {
    pub(super) fn new(
        context: &Arc<Context>,
        batching: &Batching,
        program: &Program,
        workspace: &Workspace,
    ) -> Result<Self> {
        let (rows, spans) = (workspace.rows.get(), workspace.spans);
        let (vocabulary, width) = program.head().unwrap_or_default();
        let logits = |location| Buffer::new(context, location, "logits", &[spans, vocabulary]);
        let routes = |shape| Routes::new(context, batching, shape, rows);
        Ok(Self {
            launcher: Launcher::new(context)?,
            logits: logits(Location::Device)?,
            host_logits: logits(Location::Pinned)?,
            last_rows: Buffer::zeroed(context, "logits", &[spans, width])?,
            routes: program.experts().map(routes).transpose()?,
            pairs: Buffer::new(context, Location::Device, "gated rows", &[rows, pairs(program)])?,
            ids: Buffer::zeroed(context, "token ids", &[rows])?,
            table: Buffer::zeroed(context, "a step's table", &[workspace.table_words])?,
            step: Step::new(program, workspace, Tokens::of(PAGE))?,
        })
    }
}

/// The most gate and up values that one row has in any [`Op::Gated`] of `program`.
fn pairs(program: &Program) -> usize {
    let width = |op: &Op| if let Op::Gated { out, .. } = *op { program.widths()[out] } else { 0 };
    2 * program.all_ops().iter().map(width).max().unwrap_or(0)
}

/// The bytes that one row of a step takes in the largest buffer that `program` needs.
pub(super) fn largest_row(program: &Program) -> usize {
    let (widths, experts) = (program.widths(), program.experts());
    let routes = experts.map_or(1, |shape| shape.per_row * route_size(shape));
    let hidden = widths.hidden.iter().map(|width| 4 * width);
    let operands = widths.operands.iter().map(|width| 2 * width);
    hidden.chain(operands).fold(routes.max(4 * pairs(program)), usize::max)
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
        // SAFETY: `Step::upload` calls this only for words within the step, which fit the buffer.
        // The ring slot keeps them until they are copied.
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
        check::upload_rows(values, slot.size(), to.size(), at)?;
        let row = to.row(context, at)?.cast();
        // SAFETY: the rows fit the buffer, and the ring slot keeps them until they are copied.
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
        check::upload_rows(values, slot.size(), from.size(), at)?;
        let row = from.row(context, at)?.cast();
        slot.receive(context, values, |slot| {
            // SAFETY: the buffer holds the rows, and the ring slot has room for them.
            unsafe { stream.copy(row, slot, count) }.and(stream.wait())
        })
    }

    fn upload_pixels(&mut self, slot: &mut Pinned, bytes: &[u8], out: &mut Operand) -> Result<()> {
        let Launcher { context, stream } = &self.launcher;
        let rows = self.step.sizes()?.rows;
        check::upload_pixels(bytes, slot.size(), rows, out.size())?;
        let out = self.launcher.operand(rows, out)?;
        // SAFETY: `bytes` has a byte for each number of `out`, and the ring slot keeps those bytes
        // until the kernel has read them.
        let widen = |from| stream.run(|queue| unsafe { kernels::widen_pixels(queue, from, out) });
        slot.pass(context, bytes, |from| widen(from).map(Event))
    }

    fn copy(
        &mut self,
        from: &Hidden,
        rows: Range<usize>,
        to: &mut Hidden,
        at: usize,
    ) -> Result<()> {
        check::copy(from.size(), &rows, to.size(), at)?;
        let (context, count) = (&self.launcher.context, rows.len() * from.size().1);
        let (from, to) = (from.row(context, rows.start)?, to.row(context, at)?);
        // SAFETY: `check::copy` has shown that both buffers hold the copied rows, and the borrows
        // show that they are two different buffers.
        unsafe { self.launcher.stream.copy::<f32>(from.cast(), to.cast(), count) }.map(drop)
    }

    fn run(
        &mut self,
        program: &Program,
        sections: Range<usize>,
        weights: &Weights<Sycl>,
        buffers: &mut RowBuffers<Sycl>,
        cache: Option<&Cache>,
    ) -> Result<()> {
        let ops = self.step.check(program, sections, weights, buffers, cache)?;
        // SAFETY: the step has just checked these operations against these arguments.
        ops.iter().try_for_each(|op| unsafe { self.launch(op, program, weights, buffers, cache) })
    }

    fn finish(&mut self) -> Result<&[f32]> {
        let count = self.step.end();
        self.launcher.stream.wait()?;
        // SAFETY: the copy is done, and no other can start while the queue is borrowed.
        Ok(unsafe { slice::from_raw_parts(self.host_logits.start(), count) })
    }
}
