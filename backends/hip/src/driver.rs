//! Implements [`Driver`] with calls to the HIP runtime.

use std::ffi::c_int;
use std::ptr::null_mut;

use hip_runtime_sys as sys;
use hip_runtime_sys::hipMemcpyKind::hipMemcpyDefault;
use laneway_device::{DeviceError, Result, check};
use laneway_gpu::driver::{
    Blas, Call, Card, Driver, Function, Handle, Launch, Location, Resource, Status, StreamKind,
};

use crate::{card, compiler, runtime, status};

/// Pinned memory must be coherent, because a kernel reads pixels from a ring slot that the host
/// refills.
const PINNED: u32 =
    sys::hipHostMallocPortable | sys::hipHostMallocMapped | sys::hipHostMallocCoherent;

/// The [`Driver`] through which [`Hip`](crate::Hip) reaches its GPU.
#[derive(Debug)]
pub struct HipDriver {
    ordinal: c_int,
    architecture: String,
    /// The compute units that a confined GPU stream may use, as a CU mask.
    mask: Option<Vec<u32>>,
    /// A GPU stream for copies that the host waits for. The default GPU stream would wait for any
    /// read under way, because a GPU stream with a CU mask can't be made independent of it.
    copier: Handle,
}

// SAFETY: a GPU stream belongs to no thread, and the runtime locks it.
unsafe impl Send for HipDriver {}
// SAFETY: a GPU stream belongs to no thread, and the runtime locks it.
unsafe impl Sync for HipDriver {}

impl HipDriver {
    /// Makes `call` with this GPU current, and then restores the thread's previous GPU.
    fn enter(&self, call: impl FnOnce() -> Status) -> Status {
        let mut theirs = 0;
        // SAFETY: the first call writes one number, and the others take no pointer.
        unsafe {
            runtime::hipGetDevice(&mut theirs)
                .and_then(|| runtime::hipSetDevice(self.ordinal))
                .and_then(|| {
                    let status = call();
                    runtime::hipSetDevice(theirs);
                    status
                })
        }
    }
}

impl Drop for HipDriver {
    fn drop(&mut self) {
        if !self.copier.is_null() {
            // SAFETY: the GPU stream is ours, and all its work has been waited for.
            let _ = unsafe { self.call(Call::Free(Resource::Stream, self.copier)) };
        }
    }
}

// SAFETY: each method makes the runtime's call of that meaning, with the GPU current.
unsafe impl Driver for HipDriver {
    fn interface() -> &'static str {
        card::INTERFACE
    }

    fn count() -> Result<usize> {
        card::count()
    }

    fn open(ordinal: usize) -> Result<(Self, Card)> {
        let (mut card, mask) = card::describe(ordinal)?;
        let (ordinal, architecture) = (ordinal as c_int, card.architecture.clone());
        let mut driver = Self { ordinal, architecture, mask, copier: null_mut() };
        // SAFETY: the only handle that is passed is that of a new GPU stream.
        unsafe {
            driver.copier = driver.make(Call::OpenStream(StreamKind::Whole))?;
            // Not every GPU accepts a CU mask. Without one, the lanes must alternate.
            match driver.make(Call::OpenStream(StreamKind::Confined)) {
                Ok(trial) => driver.call(Call::Free(Resource::Stream, trial))?,
                Err(_) => card.confined = None,
            }
        }
        Ok((driver, card))
    }

    unsafe fn attempt(&self, call: Call<'_>, made: &mut Handle) -> Status {
        use runtime::*;
        // SAFETY: by the caller's promise, and the GPU stream for blocking copies is live.
        self.enter(|| unsafe {
            let settle = || hipStreamSynchronize(self.copier);
            let copy =
                |to, from, size, stream| hipMemcpyAsync(to, from, size, hipMemcpyDefault, stream);
            match call {
                Call::MeasureMemory(free) => hipMemGetInfo(free, &mut 0),
                Call::Allocate(Location::Device, size) => hipMalloc(made, size),
                Call::Allocate(Location::Pinned, size) => hipHostMalloc(made, size, PINNED),
                Call::Pin { at, size } => {
                    *made = at;
                    hipHostRegister(at, size, sys::hipHostRegisterPortable)
                }
                Call::Fill { at, byte, size } => {
                    hipMemsetAsync(at as Handle, byte.into(), size, self.copier).and_then(settle)
                }
                Call::Write { from, to } => {
                    copy(to as Handle, from.as_ptr().cast(), from.len(), self.copier)
                        .and_then(settle)
                }
                Call::Read { from, to } => {
                    copy(to.as_mut_ptr().cast(), from as Handle, to.len(), self.copier)
                        .and_then(settle)
                }
                Call::Load(code) => hipModuleLoadData(made, code.as_ptr().cast()),
                Call::FindKernel { module, name, .. } => {
                    hipModuleGetFunction(made, module, name.as_ptr())
                }
                Call::OpenStream(StreamKind::Confined) => match &self.mask {
                    Some(mask) => {
                        hipExtStreamCreateWithCUMask(made, mask.len() as u32, mask.as_ptr())
                    }
                    None => Status::INVALID_VALUE,
                },
                Call::OpenStream(kind) => {
                    let (mut lowest, mut highest) = (0, 0);
                    hipDeviceGetStreamPriorityRange(&mut lowest, &mut highest).and_then(|| {
                        let priority = if kind == StreamKind::Urgent { highest } else { 0 };
                        hipStreamCreateWithPriority(made, sys::hipStreamNonBlocking, priority)
                    })
                }
                Call::Copy { stream, from, to, size } => {
                    copy(to as Handle, from as Handle, size, stream)
                }
                Call::Clear { stream, at, size } => hipMemsetAsync(at as Handle, 0, size, stream),
                Call::MakeEvent { sleeps } => {
                    let waiting = if sleeps { sys::hipEventBlockingSync } else { 0 };
                    hipEventCreateWithFlags(made, sys::hipEventDisableTiming | waiting)
                }
                Call::Record { stream, event } => hipEventRecord(event, stream),
                Call::Hold { stream, event } => hipStreamWaitEvent(stream, event, 0),
                Call::WaitForEvent(event) => hipEventSynchronize(event),
                Call::WaitForStream(stream) => hipStreamSynchronize(stream),
                Call::WaitForAll => hipDeviceSynchronize(),
                Call::Free(Resource::Memory(Location::Device), at) => hipFree(at),
                Call::Free(Resource::Memory(Location::Pinned), at) => hipHostFree(at),
                Call::Free(Resource::Pin, at) => hipHostUnregister(at),
                Call::Free(Resource::Module, module) => hipModuleUnload(module),
                Call::Free(Resource::Stream, stream) => hipStreamDestroy(stream),
                Call::Free(Resource::Event, event) => hipEventDestroy(event),
            }
        })
    }

    fn check(&self, what: &str, status: Status) -> Result<()> {
        status::check(what, status)
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        compiler::compile(source, &self.architecture)
    }

    fn blas(&self) -> Result<Box<dyn Blas>> {
        Err(DeviceError::Unsupported("no library of matmuls is used on HIP".into()))
    }

    unsafe fn launch(&self, stream: Handle, launch: &Launch) -> Result<()> {
        let (Function { handle, threads, shared_bytes }, blocks) = (launch.function, launch.blocks);
        // AMD's GPUs count a grid's threads in 32 bits.
        check::that(blocks.checked_mul(threads).is_some(), || {
            format!("a kernel can't run in {blocks} blocks of {threads} threads")
        })?;
        let mut arguments = launch.arguments.pointers();
        // SAFETY: by the caller's promise.
        let status = self.enter(|| unsafe {
            runtime::hipModuleLaunchKernel(
                handle,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared_bytes,
                stream,
                arguments.as_mut_ptr(),
                null_mut(),
            )
        });
        self.check("launch a kernel", status)
    }
}
