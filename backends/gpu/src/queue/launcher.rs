//! A queue's GPU streams, and the launching of kernels on them.

use std::sync::Arc;

use laneway_device::{Lane, Result};
use laneway_kernels::{Arguments, Kernel, Packing};

use crate::driver::StreamKind;
use crate::handles::{Context, Event, GpuStream, Module};
use crate::modules::QuantisedModules;

/// When a kernel does its work, relative to the kernel that was launched before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    After = 0,
    /// The kernel may work while the previous one does, and any that that one runs alongside. None of
    /// them may write what another uses.
    Alongside = 1,
}

/// Launches one lane's kernels, on the GPU stream that suits the current step.
#[derive(Debug)]
pub struct Launcher {
    module: Arc<Module>,
    quantised: QuantisedModules,
    whole: GpuStream,
    /// The GPU stream for reads that run while requests decode. It has only part of the GPU.
    confined: Option<GpuStream>,
    beside: bool,
    fence: Event,
}

impl Launcher {
    /// Opens the GPU streams for `lane`. For the decode lane, it also makes enough graphs for a
    /// step of up to `launches` kernels.
    pub fn new(
        context: &Arc<Context>,
        module: Arc<Module>,
        quantised: QuantisedModules,
        lane: Lane,
        launches: usize,
    ) -> Result<Self> {
        let reads = lane == Lane::Read;
        let divided = reads && context.card.confined.is_some();
        let whole = match lane {
            Lane::Read => GpuStream::new(context, StreamKind::Whole)?,
            Lane::Decode => {
                GpuStream::new(context, StreamKind::Urgent)?.with_graphs(&module, launches)?
            }
        };
        Ok(Self {
            module,
            quantised,
            whole,
            confined: divided.then(|| GpuStream::new(context, StreamKind::Confined)).transpose()?,
            beside: false,
            // The host sleeps while it waits for a read, which is long. It spins for a decode step,
            // which is so short that waking up would add to its time.
            fence: Event::new(context, reads)?,
        })
    }

    pub fn context(&self) -> &Context {
        self.whole.context()
    }

    pub fn stream(&self) -> &GpuStream {
        self.confined.as_ref().filter(|_| self.beside).unwrap_or(&self.whole)
    }

    /// Chooses the GPU stream for the next step. `beside` says whether the step is a read that runs
    /// while requests decode. If that changes, this first waits for the old GPU stream, so that
    /// steps stay in order.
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

    /// Starts `blocks` blocks of the one kernel that takes these `arguments`.
    ///
    /// # Safety
    ///
    /// The arguments must keep the kernel within allocated memory.
    pub unsafe fn launch<A: Arguments>(&self, blocks: usize, arguments: A) -> Result<()> {
        const { assert!(A::KERNELS.len() == 1, "several kernels take these arguments") };
        // SAFETY: by the caller's promise.
        unsafe { self.launch_kernel(A::KERNELS[0], None, blocks, arguments) }
    }

    /// Starts `blocks` blocks of `kernel`. A kernel that reads quantised weights is compiled once
    /// for each packing, and needs to be told the weights' `packing`.
    ///
    /// # Safety
    ///
    /// The arguments must keep the kernel within allocated memory.
    pub unsafe fn launch_kernel<A: Arguments>(
        &self,
        kernel: Kernel,
        packing: Option<Packing>,
        blocks: usize,
        arguments: A,
    ) -> Result<()> {
        debug_assert!(A::KERNELS.contains(&kernel), "{kernel:?} takes other arguments");
        let module = packing.map(|packing| self.quantised.get(packing)).transpose()?;
        let module = module.as_ref().unwrap_or(&self.module);
        // SAFETY: by the caller's promise.
        unsafe { module.launch(self.stream(), kernel, blocks, arguments.bytes()) }
    }
}
