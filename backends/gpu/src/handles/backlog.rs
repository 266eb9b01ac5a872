//! Launches that are held back, so that they can start together as graphs.
//!
//! A decode step is hundreds of kernels, and the GPU runs one sooner than the host launches one.
//! But a step's launches are nearly always those of the step before. So each run of [`RUN`] goes to
//! a [`Graph`] of its own, which is told only of those that have changed.
//!
//! Nobody else can tell: whatever else happens on the stream, the backlog is started first, and so
//! are all backlogs before anything is freed.

use std::sync::{Arc, Weak};

use laneway_device::{DeviceError, Result};
use parking_lot::Mutex;

use super::Context;
use super::module::Code;
use crate::driver::{Graph, Handle, Launch};

/// The kernels in a graph. The GPU idles until the first is full, and briefly between two.
const RUN: usize = 32;

/// Every backlog. A buffer may be used through another [`Context`] than its own.
static ALL: Mutex<Vec<Weak<Mutex<Backlog>>>> = Mutex::new(Vec::new());

#[derive(Debug)]
pub struct Backlog {
    waiting: Vec<Launch>,
    /// Each graph, and what it was last told to run.
    graphs: Vec<(Box<dyn Graph>, [Launch; RUN])>,
    /// How many have run since the last [`flush`](Self::flush).
    used: usize,
    /// Why a flush failed that the stream's owner didn't ask for.
    failure: Option<DeviceError>,
    /// The graphs' kernels, which must stay loaded.
    code: Vec<Arc<Code>>,
    stream: Handle,
    context: Arc<Context>,
}

// SAFETY: streams and kernels belong to no thread.
unsafe impl Send for Backlog {}

impl Backlog {
    /// Makes graphs for a step of up to `launches`, if the driver has them. Until its first run,
    /// each holds `placeholder`, which is a kernel of `code`.
    ///
    /// # Safety
    ///
    /// The stream must be this context's, and be released through it.
    pub(super) unsafe fn new(
        context: &Arc<Context>,
        stream: Handle,
        launches: usize,
        (code, placeholder): (&Arc<Code>, Launch),
    ) -> Result<Option<Arc<Mutex<Self>>>> {
        // SAFETY: the stream and the kernel are live.
        let graph = |_| unsafe { context.driver.graph(stream, &placeholder, RUN) };
        let graphs: Option<Vec<_>> = (0..launches / RUN).map(graph).collect::<Result<_>>()?;
        let Some(graphs) = graphs.filter(|graphs| !graphs.is_empty()) else { return Ok(None) };
        // No launch has no blocks, so each will count as changed.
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

    /// Takes on a launch of one of `code`'s kernels.
    ///
    /// # Safety
    ///
    /// As for [`Module::launch`](super::Module::launch).
    pub(super) unsafe fn push(&mut self, code: &Arc<Code>, launch: Launch) -> Result<()> {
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

    /// Starts all that waits. The next launch is taken for a step's first.
    pub(super) fn flush(&mut self) -> Result<()> {
        self.used = 0;
        let started = self.start_singly();
        self.failure.take().map_or(started, Err)
    }

    /// Flushes every stream's.
    pub(super) fn flush_all() {
        // One may be dropped here, which comes back to this function.
        let all: Vec<_> = ALL.lock().iter().filter_map(Weak::upgrade).collect();
        for backlog in all {
            let mut backlog = backlog.lock();
            backlog.failure = backlog.flush().err();
        }
    }

    fn start_singly(&mut self) -> Result<()> {
        let (driver, stream) = (&self.context.driver, self.stream);
        // SAFETY: by the promise made to `push`. Nothing has been freed since, or this would be empty.
        self.waiting.drain(..).try_for_each(|launch| unsafe { launch.start(&**driver, stream) })
    }

    fn start_together(&mut self) -> Result<()> {
        let (graph, held) = &mut self.graphs[self.used];
        self.used += 1;
        for (index, (launch, held)) in self.waiting.drain(..).zip(held).enumerate() {
            if launch != *held {
                // SAFETY: the kernel stays loaded.
                unsafe { graph.set(index, &launch)? };
                *held = launch;
            }
        }
        // SAFETY: it runs just what was waiting, so as in `start_singly`.
        unsafe { graph.start(self.stream) }
    }
}
