//! Loads the compiled kernels, and launches them.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUfunction_attribute, CUlaunchAttributeID};
use laneway_device::Result;
use laneway_kernels::Kernel;

use super::{Buffer, Compiler, Context, Stream};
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

/// Every kernel, for one head size.
#[derive(Debug)]
pub struct Module {
    pub head_size: usize,
    context: Arc<Context>,
    handle: sys::CUmodule,
    functions: Vec<(Kernel, sys::CUfunction)>,
}

// SAFETY: a loaded module is never changed, and belongs to no thread.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Module {
    /// Compiles every kernel and loads it now, since loading one at its launch can stall the GPU.
    pub fn load(context: &Arc<Context>, compiler: &Compiler, head_size: usize) -> Result<Self> {
        const WHAT: &str = "load the kernels";
        let code = compiler.compile(head_size)?;
        let mut handle = null_mut();
        // SAFETY: the code is a whole image from NVRTC, and it writes one handle.
        let load = || unsafe { sys::cuModuleLoadData(&mut handle, code.as_ptr().cast()) };
        context.call(WHAT, load)?;
        let mut module = Self { head_size, context: context.clone(), handle, functions: vec![] };
        for kernel in Kernel::ALL {
            let mut function = null_mut();
            // SAFETY: the module is live, and it writes one handle.
            context.call(WHAT, || unsafe {
                sys::cuModuleGetFunction(&mut function, handle, kernel.name().as_ptr())
            })?;
            let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            let bytes = kernel.shared_bytes(head_size) as i32;
            // SAFETY: the function is live.
            context.call(WHAT, || unsafe { sys::cuFuncSetAttribute(function, limit, bytes) })?;
            module.functions.push((kernel, function));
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
        let &(_, function) = found.expect("every kernel is loaded");
        // SAFETY: zeros are an attribute that is ignored.
        let mut overlap: sys::CUlaunchAttribute = unsafe { std::mem::zeroed() };
        // See `await_last_kernel` in the sources.
        overlap.id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        overlap.value.programmaticStreamSerializationAllowed = 1;
        let config = sys::CUlaunchConfig {
            gridDimX: blocks as u32,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: kernel.threads(self.head_size) as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: kernel.shared_bytes(self.head_size) as u32,
            hStream: stream.handle,
            attrs: &mut overlap,
            numAttrs: u32::from(self.context.card.architecture >= 90),
        };
        let mut pointers = arguments.each_mut().map(|word| (&raw mut *word).cast::<c_void>());
        // SAFETY: by the caller's promise. The driver copies the arguments before it returns.
        self.context.call("launch a kernel", || unsafe {
            sys::cuLaunchKernelEx(&config, function, pointers.as_mut_ptr(), null_mut())
        })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and `release` waits for its kernels.
        self.context.release(|| unsafe { sys::cuModuleUnload(self.handle) });
    }
}
