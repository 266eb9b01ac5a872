//! Implements [`Driver`] with calls to the CUDA driver.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{
    self, CUevent_flags, CUfunction_attribute, CUlaunchAttributeID, CUresult, CUstream_flags,
};
use laneway_device::{Bytes, DeviceError, Result};
use laneway_gpu::driver::{
    Blas, Card, Driver, Graph, Handle, Launch, Location, Resource, StreamKind,
};

use crate::api;
use crate::blas::Cublas;
use crate::compiler::Compiler;
use crate::context::{self, Context};
use crate::graph::CudaGraph;
use crate::partition::Partition;
use crate::status::Status;

/// Our CUDA streams never wait for the default one, which the rest of the process may use.
const INDEPENDENT: u32 = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;

/// The [`Driver`] through which [`Cuda`](crate::Cuda) reaches its GPU.
#[derive(Debug)]
pub struct CudaDriver {
    card: Card,
    compiler: Compiler,
    partition: Option<Partition>,
    context: Arc<Context>,
}

impl CudaDriver {
    /// Makes a `call` that allocates or pins memory. Returns `false`, and no error, if the memory
    /// has run out.
    fn reserve(&self, what: &str, call: impl FnOnce() -> Status) -> Result<bool> {
        let mut status = Status::SUCCESS;
        let result = self.context.call(what, || {
            status = call();
            status
        });
        if status.is(CUresult::CUDA_ERROR_OUT_OF_MEMORY) {
            Ok(false)
        } else {
            result.map(|()| true)
        }
    }

    /// Waits for the default CUDA stream, which does fills and blocking copies. The lanes' CUDA
    /// streams are independent of it, and could otherwise read memory before it is written.
    fn settle(&self) -> Result<()> {
        // SAFETY: null names the default stream.
        self.context.call("fill memory", || unsafe { api::cuStreamSynchronize(null_mut()) })
    }
}

// SAFETY: each method makes the driver's call of that meaning, in the GPU's primary context.
unsafe impl Driver for CudaDriver {
    fn interface() -> &'static str {
        "CUDA"
    }

    fn count() -> Result<usize> {
        context::start_driver().and_then(|_| context::count())
    }

    fn open(ordinal: usize) -> Result<Self> {
        let context = Arc::new(Context::open(ordinal)?);
        let chip = &context.chip;
        let compiler = Compiler::find(chip.architecture, chip.driver)?;
        let partition = Partition::new(&context).ok();
        // The floating-point operations that our matmuls get from a multiprocessor in one cycle.
        // Consumer chips have half the rate.
        let per_cycle = match chip.architecture {
            90 => 1900,
            80 | 100..110 => 1200,
            _ => 600,
        };
        let card = Card {
            interface: Self::interface(),
            ordinal,
            name: chip.name.clone(),
            architecture: format!("sm_{}", chip.architecture),
            dialect: compiler.dialect(),
            multiprocessors: chip.multiprocessors,
            confined: partition.as_ref().map(|partition| partition.multiprocessors),
            flops: (chip.multiprocessors * per_cycle) as f64 * chip.clock,
            bandwidth: chip.bandwidth,
        };
        Ok(Self { card, compiler, partition, context })
    }

    fn card(&self) -> &Card {
        &self.card
    }

    fn free_memory(&self) -> Result<Bytes> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the call writes two sizes.
        let measure = || unsafe { api::cuMemGetInfo_v2(&mut free, &mut total) };
        self.context.call("measure memory", measure)?;
        Ok(Bytes::of(free))
    }

    fn allocate(&self, location: Location, size: usize) -> Result<Option<u64>> {
        let (mut address, flags) = (0, sys::CU_MEMHOSTALLOC_PORTABLE);
        // SAFETY: each of the two calls writes one address.
        let allocated = self.reserve("allocate memory", || unsafe {
            match location {
                Location::Device => api::cuMemAlloc_v2(&mut address, size),
                Location::Pinned => api::cuMemHostAlloc((&raw mut address).cast(), size, flags),
            }
        })?;
        Ok(allocated.then_some(address))
    }

    unsafe fn pin(&self, at: u64, size: usize) -> Result<bool> {
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE;
        // SAFETY: by the caller's promise.
        self.reserve("pin memory", || unsafe {
            api::cuMemHostRegister_v2(at as Handle, size, flags)
        })
    }

    unsafe fn fill(&self, at: u64, byte: u8, size: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        self.context.call("fill memory", || unsafe { api::cuMemsetD8_v2(at, byte, size) })?;
        self.settle()
    }

    unsafe fn write(&self, from: *const c_void, to: u64, size: usize) -> Result<()> {
        // SAFETY: by the caller's promise. The host's bytes have been read when the call returns.
        self.context.call("copy to the GPU", || unsafe { api::cuMemcpyHtoD_v2(to, from, size) })?;
        self.settle()
    }

    unsafe fn read(&self, from: u64, to: &mut [u8]) -> Result<()> {
        // SAFETY: by the caller's promise. The host's bytes have been written when it returns.
        self.context.call("copy from the GPU", || unsafe {
            api::cuMemcpyDtoH_v2(to.as_mut_ptr().cast(), from, to.len())
        })
    }

    fn compiler(&self) -> Result<String> {
        Ok(self.compiler.describe())
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        self.compiler.compile(source)
    }

    unsafe fn load(&self, code: &[u8]) -> Result<Handle> {
        let mut module = null_mut();
        // SAFETY: the code is a whole image from NVRTC, and the call writes one handle.
        let load = || unsafe { api::cuModuleLoadData(&mut module, code.as_ptr().cast()) };
        self.context.call("load the kernels", load)?;
        Ok(module.cast())
    }

    unsafe fn function(&self, module: Handle, name: &CStr, shared_bytes: u32) -> Result<Handle> {
        const WHAT: &str = "load a kernel";
        let mut function = null_mut();
        // SAFETY: the module is live, and the call writes one handle.
        self.context.call(WHAT, || unsafe {
            api::cuModuleGetFunction(&mut function, module.cast(), name.as_ptr())
        })?;
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is live.
        let raise = || unsafe { api::cuFuncSetAttribute(function, limit, shared_bytes as i32) };
        self.context.call(WHAT, raise)?;
        Ok(function.cast())
    }

    fn blas(&self) -> Result<Box<dyn Blas>> {
        Ok(Box::new(Cublas::open(&self.context)?))
    }

    fn stream(&self, kind: StreamKind) -> Result<Handle> {
        let mut stream = null_mut();
        if kind == StreamKind::Confined {
            let whole = || DeviceError::BadArguments("the GPU can't be divided".into());
            let partition = self.partition.as_ref().ok_or_else(whole)?;
            // SAFETY: the partition is live, and the call writes one handle.
            self.context.call("open a confined stream", || unsafe {
                api::cuGreenCtxStreamCreate(&mut stream, partition.handle, INDEPENDENT, 0)
            })?;
        } else {
            // The driver clamps this to its highest priority.
            let priority = if kind == StreamKind::Urgent { -100 } else { 0 };
            // SAFETY: the call writes one handle.
            self.context.call("open a stream", || unsafe {
                api::cuStreamCreateWithPriority(&mut stream, INDEPENDENT, priority)
            })?;
        }
        Ok(stream.cast())
    }

    unsafe fn launch(&self, stream: Handle, launch: &Launch) -> Result<()> {
        let (Launch { function, blocks, .. }, mut arguments) =
            (*launch, launch.arguments.pointers());
        // SAFETY: all zeros is a valid attribute, which the driver ignores.
        let mut overlap: sys::CUlaunchAttribute = unsafe { std::mem::zeroed() };
        overlap.id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        overlap.value.programmaticStreamSerializationAllowed = 1;
        let config = sys::CUlaunchConfig {
            gridDimX: blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: function.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: function.shared_bytes,
            hStream: stream.cast(),
            attrs: &mut overlap,
            numAttrs: u32::from(self.context.chip.overlaps_kernels()),
        };
        // SAFETY: by the caller's promise.
        self.context.call("launch a kernel", || unsafe {
            api::cuLaunchKernelEx(
                &config,
                function.handle.cast(),
                arguments.as_mut_ptr(),
                null_mut(),
            )
        })
    }

    unsafe fn graph(
        &self,
        stream: Handle,
        launch: &Launch,
        length: usize,
    ) -> Result<Option<Box<dyn Graph>>> {
        // SAFETY: by the caller's promise.
        Ok(Some(Box::new(unsafe { CudaGraph::new(&self.context, stream, launch, length)? })))
    }

    unsafe fn copy(&self, stream: Handle, from: u64, to: u64, size: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        self.context.call("copy", || unsafe { api::cuMemcpyAsync(to, from, size, stream.cast()) })
    }

    unsafe fn clear(&self, stream: Handle, at: u64, size: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        self.context.call("clear", || unsafe { api::cuMemsetD8Async(at, 0, size, stream.cast()) })
    }

    fn event(&self, sleeps: bool) -> Result<Handle> {
        let waiting = if sleeps { CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32 } else { 0 };
        let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 | waiting;
        let mut event = null_mut();
        // SAFETY: the call writes one handle.
        self.context.call("make a fence", || unsafe { api::cuEventCreate(&mut event, flags) })?;
        Ok(event.cast())
    }

    unsafe fn record(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: both handles are live.
        let record = || unsafe { api::cuEventRecord(event.cast(), stream.cast()) };
        self.context.call("set a fence", record)
    }

    unsafe fn hold(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: both handles are live.
        let hold = || unsafe { api::cuStreamWaitEvent(stream.cast(), event.cast(), 0) };
        self.context.call("order two streams", hold)
    }

    unsafe fn wait_for_event(&self, event: Handle) -> Result<()> {
        // SAFETY: the event is live.
        self.context.call("wait at a fence", || unsafe { api::cuEventSynchronize(event.cast()) })
    }

    unsafe fn wait_for_stream(&self, stream: Handle) -> Result<()> {
        // SAFETY: the GPU stream is live.
        self.context.call("finish a step", || unsafe { api::cuStreamSynchronize(stream.cast()) })
    }

    fn wait_for_all(&self) -> Result<()> {
        // SAFETY: the context is current.
        self.context.call("finish all work", || unsafe { api::cuCtxSynchronize() })
    }

    unsafe fn free(&self, resource: Resource) -> Result<()> {
        // SAFETY: by the caller's promise.
        self.context.call("free", || unsafe {
            match resource {
                Resource::Memory(Location::Device, address) => api::cuMemFree_v2(address),
                Resource::Memory(Location::Pinned, address) => {
                    api::cuMemFreeHost(address as Handle)
                }
                Resource::Pin(address) => api::cuMemHostUnregister(address as Handle),
                Resource::Module(module) => api::cuModuleUnload(module.cast()),
                Resource::Stream(stream) => api::cuStreamDestroy_v2(stream.cast()),
                Resource::Event(event) => api::cuEventDestroy_v2(event.cast()),
            }
        })
    }
}
