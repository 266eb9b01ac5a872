//! Holds kernel launches back, so that they can start together as CUDA graphs.
//!
//! A decode step is hundreds of kernels, and the GPU runs a kernel in less time than the host takes
//! to launch it. But a step's launches are nearly always the same as the previous step's. So each
//! run of [`RUN`] launches has its own [`Graph`], in which only the launches that have changed are
//! replaced.
//!
//! Callers see no difference in order. Any other work on the GPU stream first starts the held-back
//! launches, and freeing any resource first starts those of every GPU stream.

use std::sync::{Arc, Weak};

use laneway_device::{DeviceError, Result};
use parking_lot::Mutex;

use super::Context;
use super::owned::Owned;
use crate::driver::{Graph, Handle, Launch};

/// How many kernel launches one graph holds. A larger graph leaves the GPU idle for longer while a
/// step's first graph fills. A smaller one adds more of the brief gaps between graphs.
const RUN: usize = 32;

/// Every backlog in the process. The list is global because a buffer may be used through another
/// [`Context`] of the same GPU than the one that frees it.
static ALL: Mutex<Vec<Weak<Mutex<Backlog>>>> = Mutex::new(Vec::new());

#[derive(Debug)]
pub struct Backlog {
    waiting: Vec<Launch>,
    /// Each CUDA graph, and the kernel launches that it holds now.
    graphs: Vec<(Box<dyn Graph>, [Launch; RUN])>,
    /// How many graphs have run since the last [`flush`](Self::flush).
    used: usize,
    /// An error from [`flush_all`](Self::flush_all), kept for the owner's next `flush` to return.
    failure: Option<DeviceError>,
    /// The modules of the graphs' kernels, which must stay loaded.
    code: Vec<Arc<Owned>>,
    stream: Handle,
    context: Arc<Context>,
}

// SAFETY: GPU streams and kernels belong to no thread.
unsafe impl Send for Backlog {}

impl Backlog {
    /// Makes graphs for a step of up to `launches` kernels, if the driver has graphs. Until its
    /// first run, each graph holds copies of `placeholder`, which is a kernel of `code`.
    ///
    /// # Safety
    ///
    /// The GPU stream must belong to `context`, and must be freed by an [`Owned`].
    pub(super) unsafe fn new(
        context: &Arc<Context>,
        stream: Handle,
        launches: usize,
        (code, placeholder): (&Arc<Owned>, Launch),
    ) -> Result<Option<Arc<Mutex<Self>>>> {
        // SAFETY: the GPU stream and the kernel are live.
        let graph = |_| unsafe { context.driver.graph(stream, &placeholder, RUN) };
        let graphs: Option<Vec<_>> = (0..launches / RUN).map(graph).collect::<Result<_>>()?;
        let Some(graphs) = graphs.filter(|graphs| !graphs.is_empty()) else { return Ok(None) };
        // A real launch never has zero blocks, so every launch of the first step counts as changed.
        let unset = [Launch { blocks: 0, ..placeholder }; RUN];
        let backlog = Arc::new(Mutex::new(Self {
            waiting: Vec::with_capacity(RUN),
            graphs: graphs.into_iter().map(|graph| (graph, unset)).collect(),
            used: 0,
            failure: None,
            code: vec![code.clone()],
            stream,
            context: context.clone(),
        }));
        let mut all = ALL.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&backlog));
        Ok(Some(backlog))
    }

    /// Holds back a launch of one of `code`'s kernels. Once enough launches are held back to fill a
    /// graph, starts them together as that graph.
    ///
    /// # Safety
    ///
    /// As for [`Module::launch`](super::Module::launch).
    pub(super) unsafe fn push(&mut self, code: &Arc<Owned>, launch: Launch) -> Result<()> {
        if !self.code.iter().any(|kept| Arc::ptr_eq(kept, code)) {
            self.code.push(code.clone());
        }
        self.waiting.push(launch);
        match self.graphs.get(self.used) {
            Some(_) if self.waiting.len() < RUN => Ok(()),
            Some(_) => self.start_together(),
            None => self.start_singly(),
        }
    }

    /// Starts the held-back kernel launches one by one, without a graph. Later launches fill the
    /// graphs from the first one again.
    pub(super) fn flush(&mut self) -> Result<()> {
        self.used = 0;
        let started = self.start_singly();
        self.failure.take().map_or(started, Err)
    }

    /// Flushes the backlog of every GPU stream.
    pub(super) fn flush_all() {
        // This function may drop the last reference to a backlog, and freeing the backlog's
        // resources calls this function again. So `ALL` must not stay locked.
        let all: Vec<_> = ALL.lock().iter().filter_map(Weak::upgrade).collect();
        for backlog in all {
            let mut backlog = backlog.lock();
            backlog.failure = backlog.flush().err();
        }
    }

    fn start_singly(&mut self) -> Result<()> {
        let (driver, stream) = (&self.context.driver, self.stream);
        // SAFETY: the caller of `push` guaranteed that each launch was valid. Nothing that a launch
        // uses has been freed since, because freeing any resource first empties `waiting`.
        self.waiting.drain(..).try_for_each(|launch| unsafe { driver.launch(stream, &launch) })
    }

    fn start_together(&mut self) -> Result<()> {
        let (graph, held) = &mut self.graphs[self.used];
        self.used += 1;
        for (index, (launch, held)) in self.waiting.drain(..).zip(held).enumerate() {
            if launch != *held {
                // SAFETY: the launch's kernel stays loaded, because `self.code` keeps its module.
                unsafe { graph.set(index, &launch)? };
                *held = launch;
            }
        }
        // SAFETY: the graph holds exactly the waiting launches, which are safe as in
        // `start_singly`.
        unsafe { graph.start(self.stream) }
    }
}
