//! One lane's queue on a GPU: its scratch memory, and the copies to and from the host.
//!
//! `ops.rs` turns each operation into kernel launches.

mod attention;
mod choices;
mod cores;
mod delta;
mod experts;
mod fused;
mod group_matmul;
mod interleaver;
mod launcher;
mod link;
mod marks;
mod matmuls;
mod ops;
mod outputs;
mod product;
mod rope;
mod routes;
mod sampler;
mod scope;
mod slots;
mod sorted;
pub(crate) mod streams;
mod weight_scratch;
mod windows;

use std::ops::Range;
use std::sync::Arc;

use laneway_device::slots::SlotQueue;
use laneway_device::{
    Batch, DeviceError, Draw, Drawn, Lane, Program, Queue, Result, RowBuffer, RowBuffers, Step,
    Target, Tokens, Weights, Workspace, check,
};
use laneway_kernels::{CentrePixelsArgs, PAGE};

use self::attention::Attention;
pub(crate) use self::delta::check_delta_nets;
use self::launcher::Launcher;
use self::matmuls::Matmuls;
pub(crate) use self::matmuls::Setup;
pub(crate) use self::ops::most_launches;
use self::outputs::Outputs;
pub(crate) use self::product::MatrixView;
use self::routes::Routes;
use self::slots::Cached;
pub(crate) use self::slots::row_room;
use crate::buffers::{Arena, padded};
use crate::handles::{Buffer, Context, Module};
use crate::{Cache, Driver, Gpu, Hidden, Operand, Pinned};

/// Runs one lane's operations on a [`Gpu`].
///
/// Scratch memory that the queue's program has no use for is `None`.
#[derive(Debug)]
pub struct GpuQueue {
    launcher: Launcher,
    step: Step,
    ids: Buffer,
    table: Buffer,
    attention: Option<Attention>,
    routes: Option<Routes>,
    matmuls: Matmuls,
    cached: Option<Cached>,
    outputs: Option<Outputs>,
}

impl GpuQueue {
    pub(crate) fn new(
        context: &Arc<Context>,
        module: Arc<Module>,
        setup: &Setup,
        lane: Lane,
        program: &Program,
        workspace: &Workspace,
        with_slots: bool,
    ) -> Result<Self> {
        let (rows, spans) = (workspace.rows.get(), workspace.spans);
        let launches = program.all_ops().iter().filter_map(most_launches).sum();
        let attention =
            program.heads().map(|heads| Attention::new(context, program, heads, workspace));
        // With an expert cache, a read borrows the memory for its routes from that cache.
        let experts = program.experts().filter(|_| !(with_slots && lane == Lane::Read));
        let routes = experts.map(|shape| Routes::new(&mut Arena::Fresh(context), shape, rows));
        let cached = with_slots.then(|| Cached::new(context, setup, lane, program, rows));
        Ok(Self {
            launcher: Launcher::new(context, module, setup.quantised.clone(), lane, launches)?,
            ids: Buffer::zeroed(context, "token ids", &[rows, 4])?,
            table: Buffer::zeroed(context, "a step's table", &[workspace.table_words, 4])?,
            attention: attention.transpose()?,
            routes: routes.transpose()?,
            matmuls: Matmuls::new(context, setup, lane, program, rows)?,
            cached: cached.transpose()?,
            outputs: program.head().map(|head| Outputs::new(context, head, spans)).transpose()?,
            step: Step::new(program, workspace, Tokens::of(PAGE))?,
        })
    }
}

/// The memory for routes. A read with an expert cache has it only while it borrows from that cache.
fn borrowed(routes: &Option<Routes>) -> Result<&Routes> {
    let cause = "the queue has not borrowed memory for its routes";
    routes.as_ref().ok_or_else(|| DeviceError::BadArguments(cause.into()))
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
            // SAFETY: `Step::upload` has checked that the words lie within the step, which is
            // within the workspace that the buffers were made for.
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
        check::upload_rows(values, slot.size, to.size(), at)?;
        let (row, stream) = (to.row(self.launcher.context(), at)?, self.launcher.stream());
        let mut runs = to.runs(values.len());
        // SAFETY: the ring slot holds the rows, and the buffer has room for them.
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
        check::upload_rows(values, slot.size, from.size(), at)?;
        let (row, stream) = (from.row(self.launcher.context(), at)?, self.launcher.stream());
        let mut runs = from.runs(values.len());
        // SAFETY: the buffer holds the rows, and the ring slot has room for them.
        slot.receive(stream, values, |slot| unsafe {
            runs.try_for_each(|(there, here, size)| stream.copy(row + here, slot + there, size))
        })
    }

    fn upload_pixels(&mut self, slot: &mut Pinned, bytes: &[u8], out: &mut Operand) -> Result<()> {
        let rows = self.step.sizes()?.rows;
        check::upload_pixels(bytes, slot.size, rows, out.size())?;
        let (width, stride) = (out.width as i32, padded(out.width) as i32);
        let out = out.on(self.launcher.context())?;
        // SAFETY: the ring slot and `out` both hold the step's rows.
        slot.send(self.launcher.stream(), bytes, |bytes| unsafe {
            self.launcher.launch(rows, CentrePixelsArgs { bytes, out, width, stride })
        })
    }

    fn copy(
        &mut self,
        from: &Hidden,
        rows: Range<usize>,
        to: &mut Hidden,
        at: usize,
    ) -> Result<()> {
        check::copy(from.size(), &rows, to.size(), at)?;
        let (context, size) = (self.launcher.context(), 4 * rows.len() * padded(from.width));
        let (from, to) = (from.row(context, rows.start)?, to.row(context, at)?);
        // SAFETY: `check::copy` has shown that both buffers hold the rows that are copied.
        unsafe { self.launcher.stream().copy(from, to, size) }
    }

    fn run(
        &mut self,
        program: &Program,
        sections: Range<usize>,
        weights: &Weights<Gpu<D>>,
        buffers: &mut RowBuffers<Gpu<D>>,
        cache: Option<&Cache>,
    ) -> Result<()> {
        let ops = self.step.check(program, sections, weights, buffers, cache)?;
        // SAFETY: the step has just checked these operations against these arguments.
        unsafe { self.launch_all(ops, ops::Memory { program, weights, buffers, cache }) }
    }

    fn slots(&mut self) -> Result<&mut dyn SlotQueue<Gpu<D>>> {
        slots::cached(&mut self.cached)?;
        Ok(self)
    }

    fn flush(&mut self) -> Result<()> {
        self.launcher.stream().flush()
    }

    fn sample(&mut self, draws: &[Option<&Draw>]) -> Result<Vec<Option<Drawn>>> {
        let Some(outputs) = &mut self.outputs else { return Ok(vec![None; draws.len()]) };
        outputs.sample(&self.launcher, &mut self.step.logits, draws)
    }

    fn finish(&mut self) -> Result<&[f32]> {
        let count = self.step.end();
        match &mut self.outputs {
            Some(outputs) => outputs.logits(&self.launcher, count),
            None => self.launcher.wait().map(|()| &[][..]),
        }
    }
}
