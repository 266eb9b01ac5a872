//! What a step reads and writes: rows, the KV cache and the ring's slots.

use std::sync::Arc;

use half::bf16;
use laneway_device::{Bytes, Heads, Pages, Result, Shape, check};
use laneway_kernels::{PAGE, STEP};

use crate::handles::{Buffer, Context, Event, HostWords, Stream};
use crate::require;

/// How far apart rows of `width` numbers lie. With zeros between them, no kernel has a ragged edge.
pub(crate) fn padded(width: usize) -> usize {
    width.checked_next_multiple_of(STEP).unwrap_or(usize::MAX)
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

/// Padded rows of numbers of `SIZE` bytes.
#[derive(Debug)]
pub(crate) struct Grid<const SIZE: usize> {
    pub buffer: Buffer,
    pub rows: usize,
    pub width: usize,
}

/// Rows of the residual stream, in f32.
#[derive(Debug)]
pub struct Hidden(pub(crate) Grid<4>);

/// Rows between two operations, in bf16.
#[derive(Debug)]
pub struct Operand(pub(crate) Grid<2>);

impl<const SIZE: usize> Grid<SIZE> {
    pub fn new(
        context: &Arc<Context>,
        purpose: &'static str,
        rows: usize,
        width: usize,
    ) -> Result<Self> {
        Self::within(&mut Room::Fresh(context), purpose, rows, width)
    }

    pub fn within(
        room: &mut Room<'_>,
        purpose: &'static str,
        rows: usize,
        width: usize,
    ) -> Result<Self> {
        require!(width > 0, "{purpose} have no width");
        Ok(Self { buffer: room.take(purpose, &[rows, padded(width), SIZE])?, rows, width })
    }

    pub fn size(&self) -> (usize, usize) {
        (self.rows, self.width)
    }

    /// Its rows from the `first` on.
    pub fn after(&self, first: usize) -> Result<Self> {
        let (rows, row) = (self.rows.saturating_sub(first), padded(self.width) * SIZE);
        Ok(Self { buffer: self.buffer.part(first * row, &[rows, row])?, rows, width: self.width })
    }

    /// Its address, if it has at least `rows` rows of exactly `width`.
    pub fn holding(&self, context: &Context, rows: usize, width: usize) -> Result<u64> {
        check::buffer("a buffer", self.size(), (rows, width))?;
        self.buffer.address_in(context)
    }

    fn read(&self, number: impl Fn([u8; SIZE]) -> f32) -> Result<Vec<f32>> {
        let bytes = self.buffer.read()?;
        let rows = bytes.as_chunks().0.chunks(padded(self.width));
        Ok(rows.flat_map(|row| &row[..self.width]).map(|&bytes| number(bytes)).collect())
    }
}

impl Hidden {
    /// The copies that move `count` numbers between its rows from `at` on and a slot, where they
    /// have no padding. Each is an offset in the slot, an address here and a size.
    pub(crate) fn runs(
        &self,
        context: &Context,
        at: usize,
        count: usize,
    ) -> Result<impl Iterator<Item = (u64, u64, usize)> + use<>> {
        let (width, stride) = (self.0.width, padded(self.0.width));
        let start = self.0.buffer.address_in(context)?;
        let (runs, run) = if stride == width { (1, count) } else { (count / width, width) };
        let row = move |row: usize| start + (4 * (at + row) * stride) as u64;
        Ok((0..runs).map(move |i| ((4 * i * run) as u64, row(i), 4 * run)))
    }

    pub(crate) fn read(&self) -> Result<Vec<f32>> {
        self.0.read(f32::from_le_bytes)
    }

    pub(crate) fn write(&mut self, values: &[f32]) -> Result<()> {
        check::write(values, self.0.size(), 0)?;
        let width = self.0.width;
        let padding = vec![0.0; padded(width) - width];
        let rows: Vec<_> = values.chunks(width).flat_map(|row| [row, &padding]).collect();
        self.0.buffer.write(0, &rows.concat())
    }
}

impl Operand {
    pub(crate) fn read(&self) -> Result<Vec<f32>> {
        self.0.read(|bytes| bf16::from_le_bytes(bytes).to_f32())
    }
}

/// The keys and values of every layer, in bf16.
#[derive(Debug)]
pub struct Cache {
    buffer: Buffer,
    layers: usize,
    pub(crate) pages: usize,
    heads: Heads,
}

impl Cache {
    pub(crate) fn new(context: &Arc<Context>, shape: &Shape, pages: Pages) -> Result<Self> {
        let (layers, pages, heads) = (shape.layers, pages.get(), shape.heads);
        let factors = [layers, pages, heads.kv, 2 * PAGE, heads.size, 2];
        Ok(Self {
            buffer: Buffer::zeroed(context, "the KV cache", &factors)?,
            layers,
            pages,
            heads,
        })
    }

    /// The address of `layer`, if it is for these `heads` and reaches to `last_page`.
    pub(crate) fn layer(
        &self,
        context: &Context,
        layer: usize,
        heads: Heads,
        last_page: usize,
    ) -> Result<u64> {
        require!(heads == self.heads, "the cache is for {:?}, not {heads:?}", self.heads);
        check::index("layer", layer, self.layers)?;
        check::index("page", last_page, self.pages)?;
        let size = self.pages * 2 * PAGE * heads.kv_width() * 2;
        Ok(self.buffer.address_in(context)? + (layer * size) as u64)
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
