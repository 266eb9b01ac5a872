//! Implements [`Driver`] with calls to the CUDA driver.

use std::ptr::{from_mut, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::CUevent_flags::{CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING};
use cudarc::driver::sys::{self, CUfunction_attribute, CUlaunchAttributeID, CUstream_flags};
use laneway_device::Result;
use laneway_gpu::driver::{
    Blas, Call, Card, Driver, Function, Graph, Handle, Launch, Location, Resource, Status,
    StreamKind,
};

use crate::blas::Cublas;
use crate::compiler::Compiler;
use crate::context::Context;
use crate::graph::CudaGraph;
use crate::partition::Partition;
use crate::{api, card, status};

/// Our CUDA streams never wait for the default one, which the rest of the process may use.
const INDEPENDENT: u32 = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;

/// The [`Driver`] through which [`Cuda`](crate::Cuda) reaches its GPU.
#[derive(Debug)]
pub struct CudaDriver {
    compiler: Compiler,
    partition: Option<Partition>,
    context: Arc<Context>,
}

// SAFETY: each method makes the driver's call of that meaning, in the GPU's primary context.
unsafe impl Driver for CudaDriver {
    fn interface() -> &'static str {
        status::INTERFACE
    }

    fn count() -> Result<usize> {
        card::start_driver().and_then(|_| card::count())
    }

    fn open(ordinal: usize) -> Result<(Self, Card)> {
        let (device, mut card, compiler) = card::find(ordinal)?;
        let context = Arc::new(Context::open(device, compiler.architecture)?);
        let partition = Partition::new(&context, card.multiprocessors).ok();
        card.confined = partition.as_ref().map(|partition| partition.multiprocessors);
        Ok((Self { compiler, partition, context }, card))
    }

    unsafe fn attempt(&self, call: Call<'_>, made: &mut Handle) -> Status {
        let made = from_mut(made);
        // The default CUDA stream does fills and blocking copies. The lanes' CUDA streams are
        // independent of it, so without this wait they could read memory before it is written.
        // SAFETY: null names the default CUDA stream.
        let settle = || unsafe { api::cuStreamSynchronize(null_mut()) };
        // SAFETY: by the caller's promise. `made` has room for any handle or address.
        self.context.enter(|| unsafe {
            match call {
                Call::MeasureMemory(free) => api::cuMemGetInfo_v2(free, &mut 0),
                Call::Allocate(Location::Device, size) => api::cuMemAlloc_v2(made.cast(), size),
                Call::Allocate(Location::Pinned, size) => {
                    api::cuMemHostAlloc(made, size, sys::CU_MEMHOSTALLOC_PORTABLE)
                }
                Call::Pin { at, size } => {
                    *made = at;
                    api::cuMemHostRegister_v2(at, size, sys::CU_MEMHOSTREGISTER_PORTABLE)
                }
                Call::Fill { at, byte, size } => {
                    api::cuMemsetD8_v2(at, byte, size).and_then(settle)
                }
                Call::Write { from, to } => {
                    api::cuMemcpyHtoD_v2(to, from.as_ptr().cast(), from.len()).and_then(settle)
                }
                Call::Read { from, to } => {
                    api::cuMemcpyDtoH_v2(to.as_mut_ptr().cast(), from, to.len())
                }
                Call::Load(code) => api::cuModuleLoadData(made.cast(), code.as_ptr().cast()),
                Call::FindKernel { module, name, shared_bytes } => {
                    let limit =
                        CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                    api::cuModuleGetFunction(made.cast(), module.cast(), name.as_ptr()).and_then(
                        || api::cuFuncSetAttribute((*made).cast(), limit, shared_bytes as i32),
                    )
                }
                Call::OpenStream(StreamKind::Confined) => match &self.partition {
                    Some(it) => api::cuGreenCtxStreamCreate(made.cast(), it.handle, INDEPENDENT, 0),
                    None => Status::INVALID_VALUE,
                },
                Call::OpenStream(kind) => {
                    // The driver clamps this to its highest priority.
                    let priority = if kind == StreamKind::Urgent { -100 } else { 0 };
                    api::cuStreamCreateWithPriority(made.cast(), INDEPENDENT, priority)
                }
                Call::Copy { stream, from, to, size } => {
                    api::cuMemcpyAsync(to, from, size, stream.cast())
                }
                Call::Clear { stream, at, size } => {
                    api::cuMemsetD8Async(at, 0, size, stream.cast())
                }
                Call::MakeEvent { sleeps } => {
                    let waiting = if sleeps { CU_EVENT_BLOCKING_SYNC as u32 } else { 0 };
                    api::cuEventCreate(made.cast(), CU_EVENT_DISABLE_TIMING as u32 | waiting)
                }
                Call::Record { stream, event } => api::cuEventRecord(event.cast(), stream.cast()),
                Call::Hold { stream, event } => {
                    api::cuStreamWaitEvent(stream.cast(), event.cast(), 0)
                }
                Call::WaitForEvent(event) => api::cuEventSynchronize(event.cast()),
                Call::WaitForStream(stream) => api::cuStreamSynchronize(stream.cast()),
                Call::WaitForAll => api::cuCtxSynchronize(),
                Call::Free(Resource::Memory(Location::Device), at) => api::cuMemFree_v2(at as u64),
                Call::Free(Resource::Memory(Location::Pinned), at) => api::cuMemFreeHost(at),
                Call::Free(Resource::Pin, at) => api::cuMemHostUnregister(at),
                Call::Free(Resource::Module, module) => api::cuModuleUnload(module.cast()),
                Call::Free(Resource::Stream, stream) => api::cuStreamDestroy_v2(stream.cast()),
                Call::Free(Resource::Event, event) => api::cuEventDestroy_v2(event.cast()),
            }
        })
    }

    fn check(&self, what: &str, status: Status) -> Result<()> {
        status::check(what, status)
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        self.compiler.compile(source)
    }

    fn blas(&self) -> Result<Box<dyn Blas>> {
        Ok(Box::new(Cublas::open(&self.context)?))
    }

    unsafe fn launch(&self, stream: Handle, launch: &Launch) -> Result<()> {
        let Function { handle, threads, shared_bytes } = launch.function;
        let mut arguments = launch.arguments.pointers();
        // SAFETY: all zeros is a valid attribute, which the driver ignores.
        let mut overlap: sys::CUlaunchAttribute = unsafe { std::mem::zeroed() };
        overlap.id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        overlap.value.programmaticStreamSerializationAllowed = 1;
        let config = sys::CUlaunchConfig {
            gridDimX: launch.blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: shared_bytes,
            hStream: stream.cast(),
            attrs: &mut overlap,
            numAttrs: u32::from(self.context.overlaps_kernels),
        };
        // SAFETY: by the caller's promise.
        self.context.call("launch a kernel", || unsafe {
            api::cuLaunchKernelEx(&config, handle.cast(), arguments.as_mut_ptr(), null_mut())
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
}
