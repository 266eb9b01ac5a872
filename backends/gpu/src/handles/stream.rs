//! GPU streams, the copies on them, and the events that mark their progress.

use std::sync::Arc;

use laneway_device::{Result, check};
use parking_lot::Mutex;

use super::backlog::Backlog;
use super::owned::Owned;
use super::{Context, Module};
use crate::driver::{Blas, Call, Handle, Launch, Resource, StreamKind, Strided};

/// A CUDA or HIP stream: work that the GPU does in order.
#[derive(Debug)]
pub struct GpuStream {
    owned: Owned,
    kind: StreamKind,
    backlog: Option<Arc<Mutex<Backlog>>>,
}

impl GpuStream {
    pub fn new(context: &Arc<Context>, kind: StreamKind) -> Result<Self> {
        let is_possible = kind != StreamKind::Confined || context.card.confined.is_some();
        check::that(is_possible, || "the GPU can't be divided".into())?;
        // SAFETY: the call makes a GPU stream, and takes no handle or address.
        let owned = unsafe { Owned::new(context, Resource::Stream, Call::OpenStream(kind))? };
        Ok(Self { owned, kind, backlog: None })
    }

    pub fn context(&self) -> &Context {
        &self.owned.context
    }

    /// Makes the GPU stream start its kernels as graphs where it can, for steps of up to `launches`
    /// kernel launches.
    pub fn with_graphs(mut self, module: &Module, launches: usize) -> Result<Self> {
        let Owned { context, handle, .. } = &self.owned;
        // SAFETY: the GPU stream is the context's, and `owned` frees it.
        self.backlog = unsafe { Backlog::new(context, *handle, launches, module.placeholder())? };
        Ok(self)
    }

    /// Starts any kernel launches that are waiting to be batched into a graph.
    pub fn flush(&self) -> Result<()> {
        self.backlog.iter().try_for_each(|backlog| backlog.lock().flush())
    }

    /// [Flushes](Self::flush) the GPU stream and returns its handle. Work that is queued on the
    /// handle then runs after all earlier launches.
    fn flushed(&self) -> Result<Handle> {
        self.flush().map(|()| self.owned.handle)
    }

    /// # Safety
    ///
    /// As for [`Module::launch`], and the kernel must be one of `code`'s.
    pub(super) unsafe fn launch(&self, code: &Arc<Owned>, launch: Launch) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe {
            match &self.backlog {
                Some(backlog) => backlog.lock().push(code, launch),
                None => self.context().driver.launch(self.owned.handle, &launch),
            }
        }
    }

    /// How many multiprocessors run this GPU stream's kernels.
    pub fn multiprocessors(&self) -> usize {
        let card = &self.context().card;
        card.confined.filter(|_| self.kind == StreamKind::Confined).unwrap_or(card.multiprocessors)
    }

    /// Spins until all the GPU stream's work is done.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the GPU stream is live.
        unsafe { self.context().driver.call(Call::WaitForStream(self.flushed()?)) }
    }

    /// Records `event` after all the work so far.
    pub fn record(&self, event: &Event) -> Result<()> {
        let event = event.handle_in(self.context())?;
        // SAFETY: the GPU stream and the event are both live, and belong to the same GPU.
        unsafe { self.context().driver.call(Call::Record { stream: self.flushed()?, event }) }
    }

    /// Makes all later work wait for the latest recording of `event`.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        let event = event.handle_in(self.context())?;
        // SAFETY: the GPU stream and the event are both live, and on the same GPU.
        unsafe { self.context().driver.call(Call::Hold { stream: self.flushed()?, event }) }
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
        unsafe {
            self.context().driver.call(Call::Copy { stream: self.flushed()?, from, to, size })
        }
    }

    /// Starts the matmuls in `products`, through a BLAS `library` that was opened on the same GPU.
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
        unsafe { self.context().driver.call(Call::Clear { stream: self.flushed()?, at, size }) }
    }
}

/// A point in a GPU stream, which the host or another GPU stream can wait for.
#[derive(Debug)]
pub struct Event(Owned);

impl Event {
    /// If `sleeps` is set, a thread that waits for the event sleeps. Otherwise it spins, and wakes
    /// sooner.
    pub fn new(context: &Arc<Context>, sleeps: bool) -> Result<Self> {
        // SAFETY: the call makes an event, and takes no handle or address.
        unsafe { Owned::new(context, Resource::Event, Call::MakeEvent { sleeps }) }.map(Self)
    }

    /// The event's handle. Fails if `context` is another GPU's.
    pub fn handle_in(&self, context: &Context) -> Result<Handle> {
        self.0.handle_in(context, "a ring slot belongs to another GPU")
    }

    /// Waits for the work before the event's latest recording, if it has been recorded.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { self.0.context.driver.call(Call::WaitForEvent(self.0.handle)) }
    }
}
