//! GPU streams, the copies on them, and the events that mark their progress.

use std::sync::Arc;

use laneway_device::Result;
use parking_lot::Mutex;

use super::backlog::Backlog;
use super::module::Code;
use super::{Context, Module};
use crate::driver::{Blas, Handle, Launch, Resource, StreamKind, Strided};
use crate::require;

/// A CUDA or HIP stream: work that the GPU does in order.
#[derive(Debug)]
pub struct GpuStream {
    pub context: Arc<Context>,
    kind: StreamKind,
    handle: Handle,
    backlog: Option<Arc<Mutex<Backlog>>>,
}

// SAFETY: a GPU stream belongs to no thread.
unsafe impl Send for GpuStream {}

impl GpuStream {
    pub fn new(context: &Arc<Context>, kind: StreamKind) -> Result<Self> {
        Ok(Self {
            context: context.clone(),
            kind,
            handle: context.driver.stream(kind)?,
            backlog: None,
        })
    }

    /// Makes the GPU stream start its kernels as graphs where it can, for steps of up to
    /// `launches`.
    pub fn with_graphs(mut self, module: &Module, launches: usize) -> Result<Self> {
        // SAFETY: the GPU stream is the context's, and `drop` releases it.
        self.backlog =
            unsafe { Backlog::new(&self.context, self.handle, launches, module.placeholder())? };
        Ok(self)
    }

    /// Starts any launches that are held back, and returns the handle, ready for other work.
    fn flushed(&self) -> Result<Handle> {
        self.backlog.iter().try_for_each(|backlog| backlog.lock().flush())?;
        Ok(self.handle)
    }

    /// # Safety
    ///
    /// As for [`Module::launch`], and the kernel must be one of `code`'s.
    pub(super) unsafe fn launch(&self, code: &Arc<Code>, launch: Launch) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe {
            match &self.backlog {
                Some(backlog) => backlog.lock().push(code, launch),
                None => self.context.driver.launch(self.handle, &launch),
            }
        }
    }

    /// How many multiprocessors run this GPU stream's kernels.
    pub fn multiprocessors(&self) -> usize {
        let card = self.context.card();
        card.confined.filter(|_| self.kind == StreamKind::Confined).unwrap_or(card.multiprocessors)
    }

    /// Spins until all the GPU stream's work is done.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the GPU stream is live.
        unsafe { self.context.driver.wait_for_stream(self.flushed()?) }
    }

    /// Records `event` after all the work so far.
    pub fn record(&self, event: &Event) -> Result<()> {
        event.check(&self.context)?;
        // SAFETY: both are live, on one GPU.
        unsafe { self.context.driver.record(self.flushed()?, event.handle) }
    }

    /// Makes all later work wait for the latest recording of `event`.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        event.check(&self.context)?;
        // SAFETY: both are live, on one GPU.
        unsafe { self.context.driver.hold(self.flushed()?, event.handle) }
    }

    /// Starts to copy `size` bytes. Each end may be in pinned memory or in the GPU's memory.
    ///
    /// # Safety
    ///
    /// Both ranges must be allocated, and the host must leave them alone until the copy is done.
    pub unsafe fn copy(&self, from: u64, to: u64, size: usize) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        // SAFETY: by the caller's promise.
        unsafe { self.context.driver.copy(self.flushed()?, from, to, size) }
    }

    /// Starts `products` through a `library` that was opened on the same GPU.
    ///
    /// # Safety
    ///
    /// The matrices must be allocated.
    pub unsafe fn multiply(&self, library: &dyn Blas, products: Strided) -> Result<()> {
        // SAFETY: by the caller's promise, and the GPU stream is live.
        unsafe { library.multiply(self.flushed()?, products) }
    }

    /// Starts to write `size` zero bytes.
    ///
    /// # Safety
    ///
    /// The range must be allocated on the GPU.
    pub unsafe fn clear(&self, at: u64, size: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe { self.context.driver.clear(self.flushed()?, at, size) }
    }
}

impl Drop for GpuStream {
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        unsafe { self.context.release(Resource::Stream(self.handle)) };
    }
}

/// A point in a GPU stream, which the host or another GPU stream can wait for.
#[derive(Debug)]
pub struct Event {
    context: Arc<Context>,
    handle: Handle,
}

// SAFETY: an event belongs to no thread.
unsafe impl Send for Event {}

impl Event {
    /// If `sleeps` is set, a thread that waits for the event sleeps. Otherwise it spins, and wakes
    /// sooner.
    pub fn new(context: &Arc<Context>, sleeps: bool) -> Result<Self> {
        Ok(Self { context: context.clone(), handle: context.driver.event(sleeps)? })
    }

    /// Checks that the event belongs to the GPU of `context`.
    pub fn check(&self, context: &Context) -> Result<()> {
        require!(self.context.is_same_gpu(context), "a ring slot belongs to another GPU");
        Ok(())
    }

    /// Waits for the work before the event's latest recording, if it has been recorded.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { self.context.driver.wait_for_event(self.handle) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        unsafe { self.context.release(Resource::Event(self.handle)) };
    }
}
