//! SYCL's memory under the host layer that it shares with the GPUs, and the ring's slots.

use std::sync::Arc;

use laneway_device::{Bytes, Result, check};
use laneway_gpu::host::{self, Memory};

use super::driver::{Buffer, Context, Event, Number, Place};

/// What holds the shared layer's rows and weights.
pub(super) type Raw = Buffer<u8>;

/// Rows of the residual stream, in f32.
pub type Hidden = host::Hidden<Raw>;

/// Rows between two operations, in bf16.
pub type Operand = host::Operand<Raw>;

/// The keys and values of every layer, in bf16.
pub type Cache = host::Cache<Raw>;

impl Memory for Raw {
    type Context = Context;
    type Address = *mut u8;

    // oneMKL and the kernels take any size, so nothing is padded.
    const ROW_STEP: usize = 1;
    const WEIGHT_ROWS: usize = 1;

    fn largest(context: &Context) -> usize {
        context.largest()
    }

    fn zeroed(context: &Arc<Context>, purpose: &'static str, factors: &[usize]) -> Result<Self> {
        Self::zeroed(context, purpose, factors)
    }

    fn sparse(context: &Arc<Context>, purpose: &'static str, factors: &[usize]) -> Result<Self> {
        Self::new(context, Place::Device, purpose, factors)
    }

    fn locate(&self, context: &Context, at: usize) -> Result<*mut u8> {
        Ok(self.on(context)?.wrapping_add(at))
    }

    fn put(&mut self, at: usize, bytes: &[u8]) -> Result<()> {
        self.write(at, bytes)
    }

    fn get(&self) -> Result<Vec<u8>> {
        self.read()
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
