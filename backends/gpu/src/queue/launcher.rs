//! Where a queue's work goes: its streams, and the kernels that run on them.

use std::sync::Arc;

use laneway_device::{Lane, Result};
use laneway_kernels::{Bands, Kernel};

use crate::driver::StreamKind;
use crate::handles::{Argument, Context, Event, Module, Stream};
use crate::programs::Programs;

/// At most, in a decode step. Any more would only be launched one by one.
const LAUNCHES_IN_A_LAYER: usize = 13;

/// A kernel's arguments, from addresses, buffers, counts and floats.
macro_rules! arguments {
    ($($argument:expr),* $(,)?) => {
        [$($crate::handles::Argument::from($argument)),*]
    };
}
pub(super) use arguments;

#[derive(Debug)]
pub struct Launcher {
    module: Arc<Module>,
    programs: Programs,
    whole: Stream,
    /// For reads beside streams.
    confined: Option<Stream>,
    beside: bool,
    fence: Event,
}

impl Launcher {
    pub fn new(
        context: &Arc<Context>,
        module: Arc<Module>,
        programs: Programs,
        lane: Lane,
        layers: usize,
    ) -> Result<Self> {
        let reads = lane == Lane::Read;
        let divided = reads && context.card().confined.is_some();
        let whole = match lane {
            Lane::Read => Stream::new(context, StreamKind::Whole)?,
            Lane::Decode => Stream::new(context, StreamKind::Urgent)?
                .with_graphs(&module, layers * LAUNCHES_IN_A_LAYER)?,
        };
        Ok(Self {
            module,
            programs,
            whole,
            confined: divided.then(|| Stream::new(context, StreamKind::Confined)).transpose()?,
            beside: false,
            // A read is too long to spin through, and a decode step too short to oversleep.
            fence: Event::new(context, reads)?,
        })
    }

    pub fn context(&self) -> &Context {
        &self.whole.context
    }

    pub fn stream(&self) -> &Stream {
        self.confined.as_ref().filter(|_| self.beside).unwrap_or(&self.whole)
    }

    /// Chooses the stream for the next step, which must come after all earlier work.
    pub fn switch(&mut self, beside: bool) -> Result<()> {
        if beside != self.beside {
            self.stream().wait()?;
            self.beside = beside;
        }
        Ok(())
    }

    /// Waits for everything launched so far.
    pub fn wait(&self) -> Result<()> {
        self.stream().record(&self.fence)?;
        self.fence.wait()
    }

    /// Starts `blocks` blocks of `kernel`.
    ///
    /// # Safety
    ///
    /// The arguments must be those that its source lists, and keep it within allocated memory.
    pub unsafe fn launch<const N: usize>(
        &self,
        kernel: Kernel,
        blocks: usize,
        arguments: [Argument; N],
    ) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe { self.module.launch(self.stream(), kernel, blocks, arguments) }
    }

    /// As [`launch`](Self::launch), for a kernel that reads quantised weights in `bands`.
    ///
    /// # Safety
    ///
    /// As there.
    pub unsafe fn launch_for<const N: usize>(
        &self,
        bands: Bands,
        kernel: Kernel,
        blocks: usize,
        arguments: [Argument; N],
    ) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe { self.programs.get(bands)?.launch(self.stream(), kernel, blocks, arguments) }
    }
}
