//! Loads the compiled kernels, and launches them.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use blake3::Hash;
use laneway_device::Result;
use laneway_kernels::Kernel;

use super::{Buffer, Context, Stream};
use crate::driver::{Function, Handle, Resource};
use crate::kernel_cache::Recipe;
use crate::require;

/// A kernel's argument, in the low bytes of a word: the driver reads only as many as it takes.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Argument(u64);

/// A pointer.
impl From<u64> for Argument {
    fn from(address: u64) -> Self {
        Self(address)
    }
}

impl From<&Buffer> for Argument {
    fn from(buffer: &Buffer) -> Self {
        Self(buffer.address())
    }
}

/// An `int`.
impl From<usize> for Argument {
    fn from(number: usize) -> Self {
        Self(number as u64)
    }
}

impl From<f32> for Argument {
    fn from(number: f32) -> Self {
        Self(number.to_bits().into())
    }
}

/// Compiled kernels, for one head size.
#[derive(Debug)]
pub struct Module {
    pub head_size: usize,
    context: Arc<Context>,
    handle: Handle,
    functions: Vec<(Kernel, Function)>,
}

// SAFETY: a loaded module is never changed, and belongs to no thread.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Module {
    /// Every kernel of the [`program`](laneway_kernels::program).
    pub fn load(context: &Arc<Context>, head_size: usize) -> Result<Self> {
        let source = laneway_kernels::program(context.card().dialect, head_size);
        Self::of_source(context, &source, &Kernel::ALL, head_size)
    }

    /// Compiles `source`, and loads its `kernels` now: loading one at its launch can stall the GPU.
    pub fn of_source(
        context: &Arc<Context>,
        source: &str,
        kernels: &[Kernel],
        head_size: usize,
    ) -> Result<Self> {
        let (driver, code) = (&context.driver, compiled(context, source)?);
        // SAFETY: the code was compiled for this architecture.
        let handle = unsafe { driver.load(&code)? };
        let mut module = Self { head_size, context: context.clone(), handle, functions: vec![] };
        for &kernel in kernels {
            let threads = kernel.threads(head_size) as u32;
            let shared_bytes = kernel.shared_bytes(context.card().dialect, head_size) as u32;
            // SAFETY: the module is live.
            let handle = unsafe { driver.function(handle, kernel.name(), shared_bytes)? };
            module.functions.push((kernel, Function { handle, threads, shared_bytes }));
        }
        Ok(module)
    }

    /// Starts `blocks` blocks of `kernel`.
    ///
    /// # Safety
    ///
    /// The arguments must be those that its source lists, and keep it within allocated memory.
    pub unsafe fn launch<const N: usize>(
        &self,
        stream: &Stream,
        kernel: Kernel,
        blocks: usize,
        mut arguments: [Argument; N],
    ) -> Result<()> {
        if blocks == 0 {
            return Ok(());
        }
        require!(blocks <= i32::MAX as usize, "{kernel:?} can't run in {blocks} blocks");
        let found = self.functions.iter().find(|&&(loaded, _)| loaded == kernel);
        let &(_, function) = found.expect("a kernel is launched from its own module");
        let mut pointers = arguments.each_mut().map(|word| (&raw mut *word).cast::<c_void>());
        // SAFETY: by the caller's promise.
        unsafe { self.context.driver.launch(stream.handle, function, blocks as u32, &mut pointers) }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        unsafe { self.context.release(Resource::Module(self.handle)) };
    }
}

/// The machine code of `source`. Compiling takes seconds, so a process does it at most once.
fn compiled(context: &Context, source: &str) -> Result<Arc<[u8]>> {
    type Code = Arc<OnceLock<Result<Arc<[u8]>>>>;
    static COMPILED: LazyLock<Mutex<HashMap<Hash, Code>>> = LazyLock::new(Mutex::default);

    let (compiler, architecture) = (&context.driver.compiler()?, &context.card().architecture);
    let recipe = Recipe { compiler, architecture, source };
    let key = recipe.key();
    let code =
        COMPILED.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone();
    let compile = || context.driver.compile(source);
    let find = || match context.kernel_cache() {
        Some(folder) => recipe.code(&folder, compile),
        None => compile(),
    };
    code.get_or_init(|| find().map(Arc::from)).clone()
}
