//! What a step reads and writes: rows, the KV cache and the ring's slots.

use std::sync::Arc;

use laneway_device::{Bytes, Heads, Pages, Result, Shape, check};

use super::driver::{Buffer, Context, Event, Number, Place};
use super::native::PAGE;

/// Rows of numbers, with no gap between them.
#[derive(Debug)]
pub(super) struct Grid<T: Number> {
    pub buffer: Buffer<T>,
    pub rows: usize,
    pub width: usize,
}

/// Rows of the residual stream, in f32.
#[derive(Debug)]
pub struct Hidden(pub(super) Grid<f32>);

/// Rows between two operations, in bf16.
#[derive(Debug)]
pub struct Operand(pub(super) Grid<u16>);

impl<T: Number> Grid<T> {
    pub fn new(
        context: &Arc<Context>,
        purpose: &'static str,
        rows: usize,
        width: usize,
    ) -> Result<Self> {
        check::that(width > 0, || format!("{purpose} have no width"))?;
        Ok(Self { buffer: Buffer::zeroed(context, purpose, &[rows, width])?, rows, width })
    }

    pub fn size(&self) -> (usize, usize) {
        (self.rows, self.width)
    }

    /// Its start, if it has at least `rows` rows of exactly `width`.
    pub fn holding(&self, context: &Context, rows: usize, width: usize) -> Result<*mut T> {
        check::buffer("a buffer", self.size(), (rows, width))?;
        self.buffer.on(context)
    }

    /// The address of a row. It is only of use if there is such a row.
    pub fn row(&self, row: usize) -> *mut T {
        self.buffer.start().wrapping_add(row * self.width)
    }
}

/// The keys and values of every layer, in bf16.
#[derive(Debug)]
pub struct Cache {
    buffer: Buffer<u16>,
    layers: usize,
    pub(super) pages: Pages,
    heads: Heads,
}

impl Cache {
    pub(super) fn new(context: &Arc<Context>, shape: &Shape, pages: Pages) -> Result<Self> {
        let Shape { layers, heads, .. } = *shape;
        let factors = [layers, pages.get(), heads.kv, 2 * PAGE, heads.size];
        // It isn't zeroed, so that on a CPU a page costs nothing until it is written.
        let buffer = Buffer::new(context, Place::Device, "the KV cache", &factors)?;
        Ok(Self { buffer, layers, pages, heads })
    }

    /// The start of `layer`, if it is for these `heads`.
    pub(super) fn layer(&self, context: &Context, layer: usize, heads: Heads) -> Result<*mut u16> {
        let ours = self.heads;
        check::that(heads == ours, || format!("the cache is for {ours:?}, not {heads:?}"))?;
        check::index("layer", layer, self.layers)?;
        Ok(self.buffer.on(context)?.wrapping_add(layer * (self.buffer.len() / self.layers)))
    }
}

/// One slot of the upload ring.
#[derive(Debug)]
pub struct Pinned {
    memory: Buffer<u8>,
    /// The end of the last command that reads it.
    read: Option<Event>,
}

impl Pinned {
    pub(super) fn new(context: &Arc<Context>, size: Bytes) -> Result<Self> {
        let memory = Buffer::new(context, Place::Host, "the upload ring", &[size.get()])?;
        Ok(Self { memory, read: None })
    }

    pub(super) fn size(&self) -> Bytes {
        Bytes::of(self.memory.len())
    }

    /// Takes `items` in once its last reader is done, and hands their address to the next `reader`.
    pub(super) fn pass<T: Number>(
        &mut self,
        context: &Context,
        items: &[T],
        reader: impl FnOnce(*const T) -> Result<Event>,
    ) -> Result<()> {
        let slot = self.idle(context, items)?;
        // SAFETY: the items fit, the slot is aligned for any number, and nothing is reading it.
        unsafe { slot.copy_from_nonoverlapping(items.as_ptr(), items.len()) };
        self.read = Some(reader(slot)?);
        Ok(())
    }

    /// Hands its address to a `writer` that waits for its own copy, and takes `values` out.
    pub(super) fn receive(
        &mut self,
        context: &Context,
        values: &mut [f32],
        writer: impl FnOnce(*mut f32) -> Result<()>,
    ) -> Result<()> {
        let slot = self.idle(context, values)?;
        writer(slot)?;
        // SAFETY: the slot holds that many, and the copy into it is done.
        unsafe { slot.copy_to_nonoverlapping(values.as_mut_ptr(), values.len()) };
        Ok(())
    }

    /// Its memory, if that holds `items`, once its last reader is done.
    fn idle<T: Number>(&mut self, context: &Context, items: &[T]) -> Result<*mut T> {
        check::fits_slot(items, self.size())?;
        self.read.take().map_or(Ok(()), |mut event| event.wait())?;
        Ok(self.memory.on(context)?.cast())
    }
}
