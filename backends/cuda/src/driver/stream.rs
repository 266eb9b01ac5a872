//! Streams, the copies on them, and the events that mark their progress.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUevent_flags, CUstream_flags};
use laneway_device::Result;

use super::{Context, Partition};

/// Our streams never wait for the default one, which the rest of the process may use.
const INDEPENDENT: u32 = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;

/// Work that the GPU does in order.
#[derive(Debug)]
pub struct Stream {
    pub context: Arc<Context>,
    partition: Option<Arc<Partition>>,
    pub(super) handle: sys::CUstream,
}

// SAFETY: a stream belongs to no thread.
unsafe impl Send for Stream {}

impl Stream {
    /// A stream on the whole GPU. The blocks of an `urgent` one start before any other's.
    pub fn new(context: &Arc<Context>, urgent: bool) -> Result<Self> {
        // The driver clamps this to its highest priority.
        let priority = if urgent { -100 } else { 0 };
        let mut handle = null_mut();
        // SAFETY: it writes one handle.
        context.call("open a stream", || unsafe {
            sys::cuStreamCreateWithPriority(&mut handle, INDEPENDENT, priority)
        })?;
        Ok(Self { context: context.clone(), partition: None, handle })
    }

    /// A stream whose kernels stay within `partition`.
    pub fn confined(partition: &Arc<Partition>) -> Result<Self> {
        let (context, mut handle) = (partition.context.clone(), null_mut());
        // SAFETY: the partition is live, and it writes one handle.
        context.call("open a confined stream", || unsafe {
            sys::cuGreenCtxStreamCreate(&mut handle, partition.handle, INDEPENDENT, 0)
        })?;
        Ok(Self { context, partition: Some(partition.clone()), handle })
    }

    /// How many multiprocessors run its kernels.
    pub fn multiprocessors(&self) -> usize {
        let confined = self.partition.as_ref().map(|partition| partition.multiprocessors);
        confined.unwrap_or(self.context.card.multiprocessors)
    }

    /// Spins until all its work is done.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is live.
        self.context.call("finish a step", || unsafe { sys::cuStreamSynchronize(self.handle) })
    }

    /// Makes `event` stand for all its work so far.
    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both are live.
        self.context
            .call("set a fence", || unsafe { sys::cuEventRecord(event.handle, self.handle) })
    }

    /// Starts to copy `size` bytes between any two of pinned and device memory.
    ///
    /// # Safety
    ///
    /// Both ranges must be allocated, and the host must leave them alone until the copy is done.
    pub unsafe fn copy(&self, from: u64, to: u64, size: usize) -> Result<()> {
        // SAFETY: by the caller's promise. Host and GPU share one address space.
        self.context.call("copy", || unsafe { sys::cuMemcpyAsync(to, from, size, self.handle) })
    }

    /// Starts to write `size` zero bytes.
    ///
    /// # Safety
    ///
    /// The range must be allocated on the GPU.
    pub unsafe fn clear(&self, at: u64, size: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        self.context.call("clear", || unsafe { sys::cuMemsetD8Async(at, 0, size, self.handle) })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        self.context.release(|| unsafe { sys::cuStreamDestroy_v2(self.handle) });
    }
}

/// A point in a stream.
#[derive(Debug)]
pub struct Event {
    context: Arc<Context>,
    handle: sys::CUevent,
}

// SAFETY: an event belongs to no thread.
unsafe impl Send for Event {}

impl Event {
    /// A thread that waits for it either `sleeps`, or spins and so learns sooner.
    pub fn new(context: &Arc<Context>, sleeps: bool) -> Result<Self> {
        let waiting = if sleeps { CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32 } else { 0 };
        let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 | waiting;
        let mut handle = null_mut();
        // SAFETY: it writes one handle.
        context.call("make a fence", || unsafe { sys::cuEventCreate(&mut handle, flags) })?;
        Ok(Self { context: context.clone(), handle })
    }

    /// Waits for the work that it was last recorded after, if any.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is live.
        self.context.call("wait at a fence", || unsafe { sys::cuEventSynchronize(self.handle) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        self.context.release(|| unsafe { sys::cuEventDestroy_v2(self.handle) });
    }
}
