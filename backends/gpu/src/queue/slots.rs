//! A queue's operations on an expert cache. In this file, a slot is always an expert slot.

use std::ops::Range;
use std::sync::Arc;

use laneway_device::slots::{Placed, RowRoom, SlotQueue};
use laneway_device::{
    Buffers, Bytes, DeviceError, ExpertShape, Lane, Program, Result, RowBuffers, Rows, check,
};

use super::GpuQueue;
use super::cores::Cores;
use super::launcher::Launcher;
use super::link::Link;
use super::matmuls::{Matmuls, Setup};
use super::routes::Routes;
use super::windows::Windows;
use crate::buffers::{Arena, Grid, padded};
use crate::handles::{Buffer, Context};
use crate::{Driver, Gpu, Hidden, Operand, Slab, Stored, require};

/// The extra state of a queue that runs experts from an expert cache.
#[derive(Debug)]
pub struct Cached {
    link: Link,
    pub windows: Windows,
    /// The borrowed expert slots that currently hold a read's buffers.
    loan: Range<u32>,
    borrows: bool,
    /// The widths of the row buffers that a read puts in the expert slots that it borrows.
    widths: Buffers<usize, usize>,
    shape: ExpertShape,
    cores: Option<Cores>,
}

impl Cached {
    pub fn new(
        context: &Arc<Context>,
        setup: &Setup,
        lane: Lane,
        program: &Program,
        rows: usize,
    ) -> Result<Self> {
        let dense = || DeviceError::BadArguments("the program has no experts".into());
        let shape = program.experts().ok_or_else(dense)?;
        let cores = setup.cores.clone().filter(|_| lane == Lane::Decode);
        let cores = cores.map(|cores| Cores::new(context, cores, rows, shape));
        Ok(Self {
            link: Link::new(context, lane)?,
            windows: Windows::new(context, program.expert_layers(), shape)?,
            loan: 0..0,
            borrows: lane == Lane::Read,
            widths: program.widths().clone(),
            shape,
            cores: cores.transpose()?,
        })
    }

    /// The address of `slot`. Fails if the slot is lent, or is too small for `size` bytes.
    fn address(&self, context: &Context, slab: &Slab, slot: u32, size: usize) -> Result<u64> {
        require!(!self.loan.contains(&slot), "slot {slot} is among the lent {:?}", self.loan);
        slab.address(context, slot, size)
    }
}

/// The memory that [`SlotQueue::borrow`] takes for the row buffers and routes of `program`.
pub fn row_room(program: &Program) -> RowRoom {
    let (Buffers { hidden, operands }, experts) = (program.widths(), program.experts());
    let numbers = |widths: &[usize]| widths.iter().map(|&width| padded(width)).sum::<usize>();
    let per_row = 4 * numbers(hidden) + 2 * numbers(operands) + experts.map_or(0, Routes::row_size);
    // Each buffer starts at an aligned address.
    let gaps = (hidden.len() + operands.len() + Routes::BUFFERS) * Buffer::ALIGNMENT;
    let counts = 4 * experts.map_or(0, |experts| experts.count);
    RowRoom { per_row: Bytes::of(per_row), fixed: Bytes::of(counts + gaps) }
}

pub fn cached(cached: &mut Option<Cached>) -> Result<&mut Cached> {
    let cause = "the queue was not opened for an expert cache";
    cached.as_mut().ok_or_else(|| DeviceError::BadArguments(cause.into()))
}

fn cores(cores: &mut Option<Cores>) -> Result<&mut Cores> {
    let cause =
        "only a queue for decoding, on a GPU that was given cores, runs experts on the host";
    cores.as_mut().ok_or_else(|| DeviceError::Unsupported(cause.into()))
}

impl GpuQueue {
    /// The step's height and routes, and the parts of the queue that run them. Fails unless the
    /// rows have been routed.
    fn routed(&mut self) -> Result<(usize, &Routes, &Launcher, &mut Cached, &mut Matmuls)> {
        let Self { step, routes, launcher, matmuls, .. } = self;
        let (rows, routes) = (step.routed_rows()?, super::borrowed(routes)?);
        Ok((rows, routes, launcher, cached(&mut self.cached)?, matmuls))
    }
}

impl<D: Driver> SlotQueue<Gpu<D>> for GpuQueue {
    fn borrow(&mut self, slab: &Slab, slots: Range<u32>, rows: Rows) -> Result<RowBuffers<Gpu<D>>> {
        const PURPOSE: &str = "a read's buffers";
        require!(cached(&mut self.cached)?.borrows, "only a queue for reads can borrow");
        SlotQueue::<Gpu<D>>::repay(self);
        let (rows, cached) = (rows.get(), cached(&mut self.cached)?);
        let lent = slab.slice(self.launcher.context(), slots.start as usize..slots.end as usize)?;
        let mut arena = Arena::Lent { from: &lent, taken: 0 };
        let operand = |&width| Grid::within(&mut arena, PURPOSE, rows, width);
        let operands = cached.widths.operands.iter().map(operand).collect::<Result<_>>()?;
        let hidden = |&width| Grid::within(&mut arena, PURPOSE, rows, width);
        let hidden = cached.widths.hidden.iter().map(hidden).collect::<Result<_>>()?;
        let routes = Routes::new(&mut arena, cached.shape, rows)?;

        let stream = self.launcher.stream();
        cached.link.await_fills(stream, slots.clone())?;
        cached.loan = slots;
        // SAFETY: the buffers above have just been allocated in the first `arena.taken()` bytes of
        // `lent`, so those bytes lie within it.
        unsafe { stream.clear(lent.address(), arena.taken())? };
        self.routes = Some(routes);
        Ok(Buffers { hidden, operands })
    }

    fn repay(&mut self) {
        if let Some(cached) = self.cached.as_mut().filter(|cached| cached.borrows) {
            cached.link.note_use(std::mem::take(&mut cached.loan));
            (self.routes, self.step.routed) = (None, false);
        }
    }

    fn fetch(&mut self, stored: &Stored, slab: &Slab, placed: Placed) -> Result<()> {
        let (context, cached) = (self.launcher.context(), cached(&mut self.cached)?);
        let (size, Placed { expert, slot }) = (stored.layout.size(), placed);
        let ends = [stored.address(context, expert)?, cached.address(context, slab, slot, size)?];
        // SAFETY: both ends hold an expert, and the host never changes stored experts.
        unsafe { cached.link.fill(self.launcher.stream(), slot, ends, size) }
    }

    fn relocate(&mut self, slab: &Slab, from: u32, to: u32) -> Result<()> {
        let (stream, cached) = (self.launcher.stream(), cached(&mut self.cached)?);
        let address = |slot| cached.address(stream.context(), slab, slot, 0);
        let (source, target) = (address(from)?, address(to)?);
        cached.link.await_fills(stream, [from, to])?;
        cached.link.note_use([from, to]);
        // SAFETY: both ends are whole slots, and a slot is never copied onto itself.
        unsafe { stream.copy(source, target, if from == to { 0 } else { slab.stride }) }
    }

    fn settle(&mut self) -> Result<()> {
        cached(&mut self.cached)?.link.wait()?;
        self.launcher.wait()
    }

    fn tally(&mut self, layer: usize) -> Result<()> {
        let (_, routes, launcher, cached, _) = self.routed()?;
        cached.cores.iter_mut().for_each(Cores::forget);
        cached.windows.tally(launcher, routes, layer)
    }

    fn offer(&mut self, layer: usize, x: &Operand) -> Result<()> {
        SlotQueue::<Gpu<D>>::tally(self, layer)?;
        let (rows, routes, launcher, cached, _) = self.routed()?;
        cores(&mut cached.cores)?.offer(launcher, routes, x, rows)
    }

    fn run_on_host(&mut self, stored: &Stored, experts: &[u32]) -> Result<()> {
        let (rows, routes, launcher, cached, _) = self.routed()?;
        let unknown = || DeviceError::BadArguments("the host has not waited for the tally".into());
        let counts = cached.windows.known().ok_or_else(unknown)?;
        // SAFETY: `known` gives the experts' route counts only after the host has waited for the
        // GPU's copies, and only until the rows are routed or counted again.
        unsafe { cores(&mut cached.cores)?.run(launcher, (routes, rows), counts, stored, experts) }
    }

    fn tallies(&mut self) -> Result<&[u32]> {
        cached(&mut self.cached)?.windows.tallies(&self.launcher)
    }

    fn run(&mut self, x: &Operand, stored: &Stored, slab: &Slab, window: &[Placed]) -> Result<()> {
        let (rows, routes, launcher, cached, matmuls) = self.routed()?;
        check::equal("the number of experts", stored.count, routes.shape.count)?;
        for &Placed { expert, slot } in window {
            check::index("expert", expert as usize, stored.count)?;
            cached.address(launcher.context(), slab, slot, stored.layout.size())?;
        }
        let Cached { link, windows, .. } = cached;
        let slots = || window.iter().map(|placed| placed.slot);
        let table = link.vacate()?;
        link.note_use(slots());
        // SAFETY: `vacate` has ensured that no unfinished work uses the table of expert slots at
        // index `table`, and the experts and slots have been checked.
        let ran = unsafe {
            windows.open(launcher, routes, rows, table, window, slab, stored).and_then(|window| {
                link.await_fills(launcher.stream(), slots())?;
                matmuls.run(launcher, routes, (x, rows), window)
            })
        };
        // If the mark that ends this work in the GPU stream couldn't be set, wait for the work now.
        // Otherwise the scratch memory numbered `table` could be reused too early.
        link.mark(launcher.stream()).or_else(|error| launcher.wait().and(Err(error)))?;
        ran
    }

    fn combine(&mut self, scale: f32, sum: &mut Hidden) -> Result<()> {
        let (rows, routes, launcher, _, matmuls) = self.routed()?;
        matmuls.combine(launcher, routes, rows, scale, sum, None)
    }
}
