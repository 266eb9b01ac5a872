//! The GPU's row buffers, which may be borrowed from the expert cache, and the upload ring's slots.

use std::sync::Arc;

use laneway_device::{Bytes, Result, check};
use laneway_kernels::{STEP, WEIGHT_ROWS};

use crate::handles::{Buffer, Context, Event, GpuStream, HostArray};
pub(crate) use crate::storage::Grid;
use crate::storage::Memory;

impl Memory for Buffer {
    type Context = Context;
    type Address = u64;

    const ROW_STEP: usize = STEP;
    const WEIGHT_ROWS: usize = WEIGHT_ROWS;

    fn zeroed(context: &Arc<Context>, purpose: &'static str, factors: &[usize]) -> Result<Self> {
        Self::zeroed(context, purpose, factors)
    }

    fn locate(&self, context: &Context, at: usize) -> Result<u64> {
        Ok(self.address_in(context)? + at as u64)
    }

    fn put(&mut self, at: usize, bytes: &[u8]) -> Result<()> {
        self.write(at, bytes)
    }
}

/// The padded width of a row of `width` numbers. The padding is zeros, so kernels need no edge
/// cases.
pub(crate) fn padded(width: usize) -> usize {
    Buffer::stride(width)
}

/// Where buffers get their memory.
pub(crate) enum Arena<'a> {
    /// Each buffer is a new allocation of zeros.
    Fresh(&'a Arc<Context>),
    /// Buffers are laid one after another in memory that the expert cache has lent. They start with
    /// whatever that memory held.
    Lent { from: &'a Buffer, taken: usize },
}

impl Arena<'_> {
    /// Takes a buffer whose size in bytes is the product of `factors`.
    pub fn take(&mut self, purpose: &'static str, factors: &[usize]) -> Result<Buffer> {
        match self {
            Self::Fresh(context) => Buffer::zeroed(context, purpose, factors),
            Self::Lent { from, taken } => {
                let at = taken.next_multiple_of(Buffer::ALIGNMENT);
                from.slice(at, factors).inspect(|slice| *taken = at + slice.size())
            }
        }
    }

    /// How many bytes of the lent memory have been taken.
    pub fn taken(&self) -> usize {
        if let Self::Lent { taken, .. } = *self { taken } else { 0 }
    }
}

impl<const SIZE: usize> Grid<SIZE> {
    pub(crate) fn within(
        arena: &mut Arena<'_>,
        purpose: &'static str,
        rows: usize,
        width: usize,
    ) -> Result<Self> {
        Self::over(|factors| arena.take(purpose, factors), purpose, rows, width)
    }

    /// The grid as a kernel takes it: its address, its width, and its padded width.
    pub(crate) fn layout(&self, context: &Context) -> Result<(u64, i32, i32)> {
        Ok((self.on(context)?, self.width as i32, padded(self.width) as i32))
    }

    /// The grid's rows from row `first` on.
    pub(crate) fn after(&self, first: usize) -> Result<Self> {
        let (rows, row) = (self.rows.saturating_sub(first), padded(self.width) * SIZE);
        Ok(Self { buffer: self.buffer.slice(first * row, &[rows, row])?, rows, width: self.width })
    }

    /// The copies that move `count` numbers between the grid's padded rows and a ring slot, where
    /// rows have no padding. Each copy is `(offset in the ring slot, offset in the grid, bytes)`.
    pub(crate) fn runs(&self, count: usize) -> impl Iterator<Item = (u64, u64, usize)> + use<SIZE> {
        let (width, stride) = (self.width, padded(self.width));
        let (runs, run) = if stride == width { (1, count) } else { (count / width, width) };
        (0..runs).map(move |i| ((SIZE * i * run) as u64, (SIZE * i * stride) as u64, SIZE * run))
    }
}

/// One slot of the upload ring, in pinned host memory.
#[derive(Debug)]
pub struct Pinned {
    memory: HostArray<u32>,
    pub(crate) size: Bytes,
    copied: Event,
}

impl Pinned {
    pub(crate) fn new(context: &Arc<Context>, size: Bytes) -> Result<Self> {
        let memory = HostArray::zeroed(context, "the upload ring", size.get().div_ceil(4))?;
        Ok(Self { memory, size, copied: Event::new(context, false)? })
    }

    /// Waits until the GPU is done with the ring slot's previous contents, and writes `items`
    /// there. Then it calls `start` with the address, to put the work that reads them on `stream`.
    pub(crate) fn send<T: Copy>(
        &mut self,
        stream: &GpuStream,
        items: &[T],
        start: impl FnOnce(u64) -> Result<()>,
    ) -> Result<()> {
        let slot = self.idle(stream, items)?;
        // SAFETY: the items fit, the previous upload is done, and the next will wait for this one.
        unsafe { slot.copy_from_nonoverlapping(items.as_ptr().cast(), size_of_val(items)) };
        // If starting the work or recording the `copied` event fails, wait for the GPU stream now,
        // or the ring slot could be refilled too early.
        let sent = start(self.memory.address()).and_then(|()| stream.record(&self.copied));
        sent.or_else(|error| stream.wait().and(Err(error)))
    }

    /// Calls `start` with the ring slot's address, to put the work that fills the ring slot on
    /// `stream`. Then waits for that work, and copies the ring slot's contents to `values`.
    pub(crate) fn receive(
        &mut self,
        stream: &GpuStream,
        values: &mut [f32],
        start: impl FnOnce(u64) -> Result<()>,
    ) -> Result<()> {
        let slot = self.idle(stream, values)?;
        let started = start(self.memory.address());
        stream.wait().and(started)?;
        // SAFETY: the ring slot holds that many values, and the copies into it are done.
        unsafe { slot.copy_to_nonoverlapping(values.as_mut_ptr().cast(), size_of_val(values)) };
        Ok(())
    }

    /// Checks that `items` fit the ring slot, waits until the GPU is done with it, and returns it.
    fn idle<T>(&mut self, stream: &GpuStream, items: &[T]) -> Result<*mut u8> {
        check::fits_slot(items, self.size)?;
        self.copied.handle_in(stream.context())?;
        self.copied.wait()?;
        Ok(self.memory.items().cast())
    }
}
