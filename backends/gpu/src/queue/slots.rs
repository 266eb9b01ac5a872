//! A queue's operations on an expert cache: each checks its arguments, and keeps the slots' order.

use std::ops::Range;
use std::sync::Arc;

use laneway_device::slots::{Placed, RowBuffers, RowRoom, SlotQueue};
use laneway_device::{Bytes, DeviceError, ExpertShape, Lane, Result, Rows, Shape, check};

use super::GpuQueue;
use super::cores::Cores;
use super::launcher::Launcher;
use super::link::Link;
use super::matmuls::{Matmuls, Setup};
use super::routes::Routes;
use super::windows::Windows;
use crate::buffers::{Grid, Room, padded};
use crate::handles::{Buffer, Context};
use crate::{Driver, Gpu, Hidden, Operand, Slab, Stored, require};

/// What a queue needs beyond the usual to run experts from slots.
#[derive(Debug)]
pub struct Cached {
    link: Link,
    pub windows: Windows,
    /// The slots that its buffers lie in.
    loan: Range<u32>,
    borrows: bool,
    cores: Option<Cores>,
}

impl Cached {
    pub fn new(
        context: &Arc<Context>,
        setup: &Setup,
        lane: Lane,
        shape: &Shape,
        rows: usize,
    ) -> Result<Self> {
        let cores = setup.cores.clone().filter(|_| lane == Lane::Decode);
        let cores =
            cores.map(|it| Cores::new(context, it, (rows, shape.width), experts_of(shape)?));
        Ok(Self {
            link: Link::new(context, lane)?,
            windows: Windows::new(context, shape.layers, experts_of(shape)?)?,
            loan: 0..0,
            borrows: lane == Lane::Read,
            cores: cores.transpose()?,
        })
    }

    /// Where `slot` lies, unless it is on loan or too small for `size` bytes.
    fn address(&self, context: &Context, slab: &Slab, slot: u32, size: usize) -> Result<u64> {
        require!(!self.loan.contains(&slot), "slot {slot} is among the lent {:?}", self.loan);
        slab.address(context, slot, size)
    }
}

/// What [`SlotQueue::borrow`] lays out.
pub fn row_room(shape: &Shape) -> RowRoom {
    let operands = [shape.width, shape.heads.qkv_width(), shape.heads.query_width()];
    let own = 4 * padded(shape.width) + 2 * operands.map(padded).iter().sum::<usize>();
    let routes = shape.experts.map_or(0, |experts| Routes::row_size(shape, experts));
    let counts = 4 * shape.experts.map_or(0, |experts| experts.count);
    // Each of the ten buffers starts at an aligned address.
    RowRoom { per_row: Bytes::of(own + routes), fixed: Bytes::of(counts + 10 * Buffer::ALIGNMENT) }
}

fn experts_of(shape: &Shape) -> Result<ExpertShape> {
    shape.experts.ok_or_else(|| DeviceError::BadArguments("the shape has no experts".into()))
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
    /// The step's rows and their routes, with what it takes to run them.
    fn routed(&mut self) -> Result<(usize, &Routes, &Launcher, &mut Cached, &mut Matmuls)> {
        let Self { step, routes, shape, launcher, matmuls, .. } = self;
        let (rows, routes) = (step.routed_rows()?, super::existing(routes.as_ref(), shape)?);
        Ok((rows, routes, launcher, cached(&mut self.cached)?, matmuls))
    }
}

impl<D: Driver> SlotQueue<Gpu<D>> for GpuQueue {
    fn borrow(&mut self, slab: &Slab, slots: Range<u32>, rows: Rows) -> Result<RowBuffers<Gpu<D>>> {
        const PURPOSE: &str = "a read's buffers";
        require!(cached(&mut self.cached)?.borrows, "only a queue for reads can borrow");
        SlotQueue::<Gpu<D>>::repay(self);
        let (shape, rows, cached) = (&self.shape, rows.get(), cached(&mut self.cached)?);
        let lent = slab.part(self.launcher.context(), slots.start as usize..slots.end as usize)?;
        let mut room = Room::Lent { from: &lent, taken: 0 };
        let mut operand = |width| Grid::within(&mut room, PURPOSE, rows, width).map(Operand);
        let buffers = RowBuffers {
            normed: operand(shape.width)?,
            qkv: operand(shape.heads.qkv_width())?,
            attended: operand(shape.heads.query_width())?,
            hidden: Hidden(Grid::within(&mut room, PURPOSE, rows, shape.width)?),
        };
        let routes = Routes::new(&mut room, shape, experts_of(shape)?, rows)?;

        let stream = self.launcher.stream();
        cached.link.await_fills(stream, slots.clone())?;
        cached.loan = slots;
        // SAFETY: that much of the loan has just been laid out.
        unsafe { stream.clear(lent.address(), room.taken())? };
        self.routes = Some(routes);
        Ok(buffers)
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
        // SAFETY: both hold an expert, and stored ones never change.
        unsafe { cached.link.fill(self.launcher.stream(), slot, ends, size) }
    }

    fn relocate(&mut self, slab: &Slab, from: u32, to: u32) -> Result<()> {
        let (stream, cached) = (self.launcher.stream(), cached(&mut self.cached)?);
        let address = |slot| cached.address(&stream.context, slab, slot, 0);
        let (source, target) = (address(from)?, address(to)?);
        cached.link.await_fills(stream, [from, to])?;
        cached.link.note_use([from, to]);
        // SAFETY: both are whole slots, and one is never copied onto itself.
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
        // SAFETY: a tally is known only after a wait, and until the rows are routed or tallied anew.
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
        let place = link.vacate()?;
        link.note_use(slots());
        // SAFETY: nothing uses that place, and the experts and their slots have been checked.
        let ran = unsafe {
            windows.open(launcher, routes, rows, place, window, slab, stored).and_then(|window| {
                link.await_fills(launcher.stream(), slots())?;
                matmuls.run(launcher, routes, (x, rows), window)
            })
        };
        // Without its mark, the place could be taken again too early.
        link.mark(launcher.stream()).or_else(|error| launcher.wait().and(Err(error)))?;
        ran
    }

    fn combine(&mut self, scale: f32, sum: &mut Hidden) -> Result<()> {
        let (rows, routes, launcher, _, matmuls) = self.routed()?;
        matmuls.combine(launcher, routes, rows, scale, sum)
    }
}
