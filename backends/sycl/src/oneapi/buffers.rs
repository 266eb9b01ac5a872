//! SYCL's memory for the row buffers and the KV cache of `laneway-gpu`, and the upload ring's
//! slots.

use std::sync::Arc;

use laneway_device::{Bytes, Result, check};
use laneway_gpu::storage::{self, Memory};

use super::driver::{Buffer, Context, Event, Location, Number};

/// The type of allocation behind row buffers, weights and the KV cache.
pub(super) type Raw = Buffer<u8>;

/// Rows of hidden states, in f32.
pub type Hidden = storage::Hidden<Raw>;

/// Rows between two operations, in bf16.
pub type Operand = storage::Operand<Raw>;

/// The keys and values of every layer, in bf16.
pub type Cache = storage::Cache<Raw>;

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
        Self::new(context, Location::Device, purpose, factors)
    }

    fn locate(&self, context: &Context, at: usize) -> Result<*mut u8> {
        Ok(self.on(context)?.wrapping_add(at))
    }

    fn put(&mut self, at: usize, bytes: &[u8]) -> Result<()> {
        self.write(at, bytes)
    }
}

/// One slot of the upload ring.
#[derive(Debug)]
pub struct Pinned {
    memory: Buffer<u8>,
    /// The event of the latest command that reads the ring slot.
    read: Option<Event>,
}

impl Pinned {
    pub(super) fn new(context: &Arc<Context>, size: Bytes) -> Result<Self> {
        let memory = Buffer::new(context, Location::Pinned, "the upload ring", &[size.get()])?;
        Ok(Self { memory, read: None })
    }

    pub(super) fn size(&self) -> Bytes {
        Bytes::of(self.memory.len())
    }

    /// Waits for the ring slot's previous reader, writes `items` there, and gives `reader` their
    /// address.
    pub(super) fn pass<T: Number>(
        &mut self,
        context: &Context,
        items: &[T],
        reader: impl FnOnce(*const T) -> Result<Event>,
    ) -> Result<()> {
        let slot = self.idle(context, items)?;
        // SAFETY: the items fit, the ring slot is aligned for any number, and nothing is reading
        // it.
        unsafe { slot.copy_from_nonoverlapping(items.as_ptr(), items.len()) };
        self.read = Some(reader(slot)?);
        Ok(())
    }

    /// Gives `writer` the ring slot's address, and then copies the contents to `values`. The writer
    /// must wait for its own copy.
    pub(super) fn receive(
        &mut self,
        context: &Context,
        values: &mut [f32],
        writer: impl FnOnce(*mut f32) -> Result<()>,
    ) -> Result<()> {
        let slot = self.idle(context, values)?;
        writer(slot)?;
        // SAFETY: the ring slot holds that many values, and the copy into it is done.
        unsafe { slot.copy_to_nonoverlapping(values.as_mut_ptr(), values.len()) };
        Ok(())
    }

    /// Checks that `items` fit the ring slot, waits for its latest reader, and returns its address.
    fn idle<T: Number>(&mut self, context: &Context, items: &[T]) -> Result<*mut T> {
        check::fits_slot(items, self.size())?;
        self.read.take().map_or(Ok(()), |mut event| event.wait())?;
        Ok(self.memory.on(context)?.cast())
    }
}
