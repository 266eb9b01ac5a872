//! What a step reads and writes: rows, the KV cache and the ring's slots.

use std::sync::Arc;

use half::bf16;
use laneway_device::{Bytes, Heads, Pages, Result, Shape, check};
use laneway_kernels::{PAGE, STEP};

use crate::driver::{Buffer, Context, Event, HostWords, Stream};
use crate::require;

/// How far apart rows of `width` numbers lie. With zeros between them, no kernel has a ragged edge.
pub(crate) fn padded(width: usize) -> usize {
    width.checked_next_multiple_of(STEP).unwrap_or(usize::MAX)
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
        require!(width > 0, "{purpose} have no width");
        Ok(Self {
            buffer: Buffer::zeroed(context, purpose, &[rows, padded(width), SIZE])?,
            rows,
            width,
        })
    }

    /// Its address, if it has at least `rows` rows of exactly `width`.
    pub fn holding(&self, context: &Context, rows: usize, width: usize) -> Result<u64> {
        check::buffer("a buffer", (self.rows, self.width), (rows, width))?;
        self.buffer.address_in(context)
    }

    fn read(&self, number: impl Fn([u8; SIZE]) -> f32) -> Result<Vec<f32>> {
        let bytes = self.buffer.read()?;
        let rows = bytes.as_chunks().0.chunks(padded(self.width));
        Ok(rows.flat_map(|row| &row[..self.width]).map(|&bytes| number(bytes)).collect())
    }
}

impl Hidden {
    pub(crate) fn read(&self) -> Result<Vec<f32>> {
        self.0.read(f32::from_le_bytes)
    }

    pub(crate) fn write(&mut self, values: &[f32]) -> Result<()> {
        let (len, width) = (values.len(), self.0.width);
        require!(len.is_multiple_of(width), "{len} numbers are not whole rows of {width}");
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
    pages: usize,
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
    copied: Event,
}

impl Pinned {
    pub(crate) fn new(context: &Arc<Context>, size: Bytes) -> Result<Self> {
        let memory = HostWords::zeroed(context, "the upload ring", size.get() / 4)?;
        Ok(Self { memory, copied: Event::new(context, false)? })
    }

    /// Starts to send `words` to `to`, once its last copy is done.
    ///
    /// # Safety
    ///
    /// There must be room for them at `to`.
    pub(crate) unsafe fn send(&mut self, stream: &Stream, words: &[u32], to: u64) -> Result<()> {
        let (slot, size) = (self.memory.words(), size_of_val(words));
        let room = slot.len() * 4;
        require!(size <= room, "an upload of {size} bytes doesn't fit a slot of {room}");
        self.copied.wait()?;
        // SAFETY: the words fit, the last copy is done, and the next waits for this one.
        unsafe {
            slot.cast::<u32>().copy_from_nonoverlapping(words.as_ptr(), words.len());
            stream.copy(slot.expose_provenance() as u64, to, size)?;
        }
        // Without its event, the slot could be refilled too early.
        stream.record(&self.copied).or_else(|error| stream.wait().and(Err(error)))
    }
}
