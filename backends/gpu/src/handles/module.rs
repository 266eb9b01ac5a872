//! Loads the compiled kernels, and launches them.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock};

use blake3::Hash;
use laneway_device::Result;
use laneway_kernels::Kernel;
use parking_lot::Mutex;

use super::{Buffer, Context, Stream};
use crate::driver::{Function, Handle, Launch, Resource};
use crate::kernel_cache::Recipe;
use crate::require;

/// A kernel's argument, in the low bytes of a word: the driver reads only as many as it takes.
#[derive(Clone, Copy, Debug)]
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
    code: Arc<Code>,
    functions: Vec<(Kernel, Function)>,
}

/// What keeps a module's kernels loaded.
#[derive(Debug)]
pub(super) struct Code {
    context: Arc<Context>,
    handle: Handle,
}

// SAFETY: a loaded module is never changed, and belongs to no thread.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}
// SAFETY: as above.
unsafe impl Send for Code {}
// SAFETY: as above.
unsafe impl Sync for Code {}

impl Module {
    /// Every kernel of the [`program`](laneway_kernels::program).
    pub fn load(context: &Arc<Context>, head_size: usize) -> Result<Self> {
        let dialect = context.card().dialect;
        let source = laneway_kernels::program(dialect, head_size);
        Self::of_source(context, &source, &Kernel::all(dialect), head_size)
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
        let code = Arc::new(Code { context: context.clone(), handle });
        let mut module = Self { head_size, code, functions: vec![] };
        for &kernel in kernels {
            let threads = kernel.threads(context.card().dialect, head_size) as u32;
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
        arguments: [Argument; N],
    ) -> Result<()> {
        if blocks == 0 {
            return Ok(());
        }
        require!(blocks <= i32::MAX as usize, "{kernel:?} can't run in {blocks} blocks");
        let found = self.functions.iter().find(|&&(loaded, _)| loaded == kernel);
        let &(_, function) = found.expect("a kernel is launched from its own module");
        const { assert!(N <= Launch::MOST_ARGUMENTS) };
        let arguments = std::array::from_fn(|index| arguments.get(index).map_or(0, |word| word.0));
        // SAFETY: by the caller's promise.
        unsafe { stream.launch(&self.code, Launch { function, blocks: blocks as u32, arguments }) }
    }

    /// Any of its kernels, for a graph to hold until it is told what to run.
    pub(super) fn placeholder(&self) -> (&Arc<Code>, Launch) {
        let (function, arguments) = (self.functions[0].1, [0; _]);
        (&self.code, Launch { function, blocks: 1, arguments })
    }
}

impl Drop for Code {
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
    let code = COMPILED.lock().entry(key).or_default().clone();
    let compile = || context.driver.compile(source);
    let find = || match context.kernel_cache() {
        Some(folder) => recipe.code(&folder, compile),
        None => compile(),
    };
    code.get_or_init(|| find().map(Arc::from)).clone()
}
