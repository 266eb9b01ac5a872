//! Loads the compiled kernels, and launches them.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock};

use blake3::Hash;
use laneway_device::Result;
use laneway_kernels::{ArgumentBytes, Kernel};
use parking_lot::Mutex;

use super::owned::Owned;
use super::{Context, GpuStream};
use crate::driver::{Call, Function, Launch, Resource};
use crate::kernel_cache::Recipe;
use crate::require;

/// Compiled kernels, for one head size.
#[derive(Debug)]
pub struct Module {
    pub head_size: usize,
    /// The loaded module. Its kernels stay loaded while any reference to this lives.
    code: Arc<Owned>,
    /// Indexed by [`Kernel`]. A kernel that belongs to another module is `None`.
    functions: Vec<Option<Function>>,
}

// SAFETY: a loaded module is never changed, and belongs to no thread.
unsafe impl Send for Module {}
// SAFETY: a loaded module is never changed, and belongs to no thread.
unsafe impl Sync for Module {}

impl Module {
    /// Loads the [main kernels](Kernel::main) for one head size.
    pub fn load(context: &Arc<Context>, head_size: usize) -> Result<Self> {
        let dialect = context.card.dialect;
        let source = laneway_kernels::source(dialect, head_size);
        Self::of_source(context, &source, &Kernel::main(dialect), head_size)
    }

    /// Compiles `source`, and loads its `kernels` now, because loading a kernel at its first launch
    /// can stall the GPU.
    pub fn of_source(
        context: &Arc<Context>,
        source: &str,
        kernels: &[Kernel],
        head_size: usize,
    ) -> Result<Self> {
        let code = compiled(context, source)?;
        // SAFETY: the code was compiled for this architecture.
        let code = Arc::new(unsafe { Owned::new(context, Resource::Module, Call::Load(&code))? });
        let mut functions = vec![None; Kernel::ALL.len()];
        for &kernel in kernels {
            let (threads, shared_bytes) = kernel.block(context.card.dialect, head_size);
            let (threads, shared_bytes) = (threads as u32, shared_bytes as u32);
            let find = Call::FindKernel { module: code.handle, name: kernel.name(), shared_bytes };
            // SAFETY: the module is live.
            let handle = unsafe { context.driver.make(find)? };
            functions[kernel as usize] = Some(Function { handle, threads, shared_bytes });
        }
        Ok(Self { head_size, code, functions })
    }

    /// Starts `blocks` blocks of `kernel`.
    ///
    /// # Safety
    ///
    /// The arguments must be the struct that `kernel` takes, and must keep it within allocated
    /// memory.
    pub unsafe fn launch(
        &self,
        stream: &GpuStream,
        kernel: Kernel,
        blocks: usize,
        arguments: ArgumentBytes,
    ) -> Result<()> {
        if blocks == 0 {
            return Ok(());
        }
        require!(blocks <= i32::MAX as usize, "{kernel:?} can't run in {blocks} blocks");
        let function = self.functions[kernel as usize].expect("the kernel is in this module");
        // SAFETY: by the caller's promise.
        unsafe { stream.launch(&self.code, Launch { function, blocks: blocks as u32, arguments }) }
    }

    /// A launch of any of the module's kernels, which fills a new graph until real launches replace
    /// it.
    pub(super) fn placeholder(&self) -> (&Arc<Owned>, Launch) {
        let function = *self.functions.iter().flatten().next().expect("a module has kernels");
        (&self.code, Launch { function, blocks: 1, arguments: ArgumentBytes::ZERO })
    }
}

/// The machine code of `source`. Compiling takes seconds, so a process does it at most once.
fn compiled(context: &Context, source: &str) -> Result<Arc<[u8]>> {
    type Code = Arc<OnceLock<Result<Arc<[u8]>>>>;
    static COMPILED: LazyLock<Mutex<HashMap<Hash, Code>>> = LazyLock::new(Mutex::default);

    let (compiler, architecture) = (&context.card.compiler, &context.card.architecture);
    let recipe = Recipe { compiler, architecture, source };
    let code = COMPILED.lock().entry(recipe.key()).or_default().clone();
    let compile = || context.driver.compile(source);
    let folder = context.kernel_cache.lock().clone();
    let find = || match folder {
        Some(folder) => recipe.code(&folder, compile),
        None => compile(),
    };
    code.get_or_init(|| find().map(Arc::from)).clone()
}
