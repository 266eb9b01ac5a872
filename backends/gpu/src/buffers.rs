//! The GPU's side of what a step reads and writes: padding, lent rows and the ring's slots.

use std::sync::Arc;

use laneway_device::{Bytes, Result, check};
use laneway_kernels::{STEP, WEIGHT_ROWS};

use crate::handles::{Buffer, Context, Event, HostWords, Stream};
pub(crate) use crate::host::Grid;
use crate::host::Memory;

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

    fn get(&self) -> Result<Vec<u8>> {
        self.read()
    }
}

/// How far apart rows of `width` numbers lie. With zeros between them, no kernel has a ragged edge.
pub(crate) fn padded(width: usize) -> usize {
    Buffer::stride(width)
}

/// Where buffers come from.
pub(crate) enum Room<'a> {
    /// Each is allocated, as zeros.
    Fresh(&'a Arc<Context>),
    /// Each follows the last in memory that is on loan, and holds whatever was there.
    Lent { from: &'a Buffer, taken: usize },
}

impl Room<'_> {
    /// As many bytes as the product of `factors`.
    pub fn take(&mut self, purpose: &'static str, factors: &[usize]) -> Result<Buffer> {
        match self {
            Self::Fresh(context) => Buffer::zeroed(context, purpose, factors),
            Self::Lent { from, taken } => {
                let at = taken.next_multiple_of(Buffer::ALIGNMENT);
                from.part(at, factors).inspect(|part| *taken = at + part.size())
            }
        }
    }

    /// How many bytes of a loan are in use.
    pub fn taken(&self) -> usize {
        if let Self::Lent { taken, .. } = *self { taken } else { 0 }
    }
}

impl<const SIZE: usize> Grid<SIZE> {
    pub(crate) fn within(
        room: &mut Room<'_>,
        purpose: &'static str,
        rows: usize,
        width: usize,
    ) -> Result<Self> {
        Self::over(|factors| room.take(purpose, factors), purpose, rows, width)
    }

    /// Its rows from the `first` on.
    pub(crate) fn after(&self, first: usize) -> Result<Self> {
        let (rows, row) = (self.rows.saturating_sub(first), padded(self.width) * SIZE);
        Ok(Self { buffer: self.buffer.part(first * row, &[rows, row])?, rows, width: self.width })
    }

    /// The copies that move `count` numbers between its rows and a slot, where they have no padding.
    /// Each is an offset in the slot, one from the first of the rows, and a size.
    pub(crate) fn runs(&self, count: usize) -> impl Iterator<Item = (u64, u64, usize)> + use<SIZE> {
        let (width, stride) = (self.width, padded(self.width));
        let (runs, run) = if stride == width { (1, count) } else { (count / width, width) };
        (0..runs).map(move |i| ((SIZE * i * run) as u64, (SIZE * i * stride) as u64, SIZE * run))
    }
}

/// One slot of the upload ring.
#[derive(Debug)]
pub struct Pinned {
    memory: HostWords,
    pub(crate) size: Bytes,
    copied: Event,
}

impl Pinned {
    pub(crate) fn new(context: &Arc<Context>, size: Bytes) -> Result<Self> {
        let memory = HostWords::zeroed(context, "the upload ring", size.get().div_ceil(4))?;
        Ok(Self { memory, size, copied: Event::new(context, false)? })
    }

    /// Fills the slot once the GPU is done with its last contents. Then it calls `start` with its
    /// address, to put whatever reads the new ones on `stream`.
    pub(crate) fn send<T: Copy>(
        &mut self,
        stream: &Stream,
        items: &[T],
        start: impl FnOnce(u64) -> Result<()>,
    ) -> Result<()> {
        let slot = self.idle(stream, items)?;
        // SAFETY: the items fit, the last upload is done, and the next waits for this one.
        unsafe { slot.copy_from_nonoverlapping(items.as_ptr().cast(), size_of_val(items)) };
        // Without its event, the slot could be refilled too early.
        let sent = start(self.memory.address()).and_then(|()| stream.record(&self.copied));
        sent.or_else(|error| stream.wait().and(Err(error)))
    }

    /// Calls `start` with the slot's address, to put whatever fills it on `stream`. Then it waits
    /// for the stream, and takes `values` out.
    pub(crate) fn receive(
        &mut self,
        stream: &Stream,
        values: &mut [f32],
        start: impl FnOnce(u64) -> Result<()>,
    ) -> Result<()> {
        let slot = self.idle(stream, values)?;
        let started = start(self.memory.address());
        stream.wait().and(started)?;
        // SAFETY: the slot holds that many, and the copies into it are done.
        unsafe { slot.copy_to_nonoverlapping(values.as_mut_ptr().cast(), size_of_val(values)) };
        Ok(())
    }

    /// Its memory, if that holds `items`, once the GPU is done with its last contents.
    fn idle<T>(&mut self, stream: &Stream, items: &[T]) -> Result<*mut u8> {
        check::fits_slot(items, self.size)?;
        self.copied.check(&stream.context)?;
        self.copied.wait()?;
        Ok(self.memory.words().cast())
    }
}
