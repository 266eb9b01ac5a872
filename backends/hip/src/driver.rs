//! Implements [`Driver`] with calls to the HIP runtime.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

use hip_runtime_sys::hipMemcpyKind::hipMemcpyDefault;
use hip_runtime_sys::{self as sys, hipError_t};
use laneway_device::{Bytes, DeviceError, Result, check};
use laneway_gpu::driver::{Card, Driver, Function, Handle, Launch, Location, Resource, StreamKind};

use crate::status::{Status, check};
use crate::{card, compiler, runtime};

/// The [`Driver`] through which [`Hip`](crate::Hip) reaches its GPU.
#[derive(Debug)]
pub struct HipDriver {
    card: Card,
    /// The compute units that a confined GPU stream may use, as a CU mask.
    mask: Option<Vec<u32>>,
    /// A GPU stream for copies that the host waits for. The default GPU stream would wait for any
    /// read under way, because a GPU stream with a CU mask can't be made independent of it.
    copier: Handle,
}

// SAFETY: a GPU stream belongs to no thread, and the runtime locks it.
unsafe impl Send for HipDriver {}
// SAFETY: as above.
unsafe impl Sync for HipDriver {}

impl HipDriver {
    /// Makes `call` with this GPU current, and then restores the thread's previous GPU.
    fn call(&self, what: &str, call: impl FnOnce() -> Status) -> Result<()> {
        let (ours, mut theirs) = (self.card.ordinal as c_int, 0);
        // SAFETY: the call writes one number.
        check(what, unsafe { runtime::hipGetDevice(&mut theirs) })?;
        // SAFETY: the call takes no pointer.
        check(what, unsafe { runtime::hipSetDevice(ours) })?;
        let status = call();
        // SAFETY: as above.
        unsafe { runtime::hipSetDevice(theirs) };
        check(what, status)
    }

    /// Makes a `call` that allocates or pins memory. Returns `false`, and no error, if the memory
    /// has run out.
    fn reserve(&self, what: &str, call: impl FnOnce() -> Status) -> Result<bool> {
        let mut status = Status::SUCCESS;
        let result = self.call(what, || {
            status = call();
            status
        });
        if status.is(hipError_t::hipErrorOutOfMemory) { Ok(false) } else { result.map(|()| true) }
    }

    /// Starts some work on the GPU stream for blocking copies, and waits for it. `what` names it in
    /// errors.
    fn run_blocking(&self, what: &str, start: impl FnOnce(Handle) -> Status) -> Result<()> {
        self.call(what, || start(self.copier))?;
        // SAFETY: the GPU stream is live.
        self.call(what, || unsafe { runtime::hipStreamSynchronize(self.copier) })
    }
}

impl Drop for HipDriver {
    fn drop(&mut self) {
        if !self.copier.is_null() {
            // SAFETY: the GPU stream is ours, and all its work has been waited for.
            let _ = unsafe { self.free(Resource::Stream(self.copier)) };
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

    fn open(ordinal: usize) -> Result<Self> {
        let (card, mask) = card::describe(ordinal)?;
        let mut driver = Self { card, mask, copier: null_mut() };
        driver.copier = driver.stream(StreamKind::Whole)?;
        // Not every GPU accepts a CU mask. Without one, the lanes must alternate.
        match driver.stream(StreamKind::Confined) {
            // SAFETY: the GPU stream is new.
            Ok(trial) => unsafe { driver.free(Resource::Stream(trial))? },
            Err(_) => driver.card.confined = None,
        }
        Ok(driver)
    }

    fn card(&self) -> &Card {
        &self.card
    }

    fn free_memory(&self) -> Result<Bytes> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the call writes two sizes.
        self.call("measure memory", || unsafe { runtime::hipMemGetInfo(&mut free, &mut total) })?;
        Ok(Bytes::of(free))
    }

    fn allocate(&self, location: Location, size: usize) -> Result<Option<u64>> {
        // The memory must be coherent, because a kernel reads pixels from a ring slot that the host
        // refills.
        let flags =
            sys::hipHostMallocPortable | sys::hipHostMallocMapped | sys::hipHostMallocCoherent;
        let mut start = null_mut();
        // SAFETY: each of the two calls writes one pointer.
        let allocated = self.reserve("allocate memory", || unsafe {
            match location {
                Location::Device => runtime::hipMalloc(&mut start, size),
                Location::Pinned => runtime::hipHostMalloc(&mut start, size, flags),
            }
        })?;
        Ok(allocated.then_some(start as u64))
    }

    unsafe fn pin(&self, at: u64, size: usize) -> Result<bool> {
        let flags = sys::hipHostRegisterPortable;
        // SAFETY: by the caller's promise.
        self.reserve("pin memory", || unsafe {
            runtime::hipHostRegister(at as Handle, size, flags)
        })
    }

    unsafe fn fill(&self, at: u64, byte: u8, size: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        self.run_blocking("fill memory", |stream| unsafe {
            runtime::hipMemsetAsync(at as Handle, byte.into(), size, stream)
        })
    }

    unsafe fn write(&self, from: *const c_void, to: u64, size: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        self.run_blocking("copy to the GPU", |stream| unsafe {
            runtime::hipMemcpyAsync(to as Handle, from, size, hipMemcpyDefault, stream)
        })
    }

    unsafe fn read(&self, from: u64, to: &mut [u8]) -> Result<()> {
        let (size, to) = (to.len(), to.as_mut_ptr().cast());
        // SAFETY: by the caller's promise.
        self.run_blocking("copy from the GPU", |stream| unsafe {
            runtime::hipMemcpyAsync(to, from as Handle, size, hipMemcpyDefault, stream)
        })
    }

    fn compiler(&self) -> Result<String> {
        compiler::describe()
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        compiler::compile(source, &self.card.architecture)
    }

    unsafe fn load(&self, code: &[u8]) -> Result<Handle> {
        let mut module = null_mut();
        // SAFETY: the code is a whole image from hiprtc, and the call writes one handle.
        let load = || unsafe { runtime::hipModuleLoadData(&mut module, code.as_ptr().cast()) };
        self.call("load the kernels", load)?;
        Ok(module)
    }

    unsafe fn function(&self, module: Handle, name: &CStr, _: u32) -> Result<Handle> {
        let mut function = null_mut();
        // SAFETY: the module is live, and the call writes one handle.
        self.call("load a kernel", || unsafe {
            runtime::hipModuleGetFunction(&mut function, module, name.as_ptr())
        })?;
        Ok(function)
    }

    fn stream(&self, kind: StreamKind) -> Result<Handle> {
        let mut stream = null_mut();
        if kind == StreamKind::Confined {
            let whole = || DeviceError::BadArguments("the GPU can't be divided".into());
            let mask = self.mask.as_ref().ok_or_else(whole)?;
            // SAFETY: the call reads that many words, and writes one handle.
            self.call("open a confined stream", || unsafe {
                runtime::hipExtStreamCreateWithCUMask(&mut stream, mask.len() as u32, mask.as_ptr())
            })?;
        } else {
            const WHAT: &str = "open a stream";
            let (mut lowest, mut highest) = (0, 0);
            // SAFETY: the call writes two numbers.
            self.call(WHAT, || unsafe {
                runtime::hipDeviceGetStreamPriorityRange(&mut lowest, &mut highest)
            })?;
            let priority = if kind == StreamKind::Urgent { highest } else { 0 };
            // SAFETY: the call writes one handle.
            self.call(WHAT, || unsafe {
                runtime::hipStreamCreateWithPriority(
                    &mut stream,
                    sys::hipStreamNonBlocking,
                    priority,
                )
            })?;
        }
        Ok(stream)
    }

    unsafe fn launch(&self, stream: Handle, launch: &Launch) -> Result<()> {
        let (Function { handle, threads, shared_bytes }, blocks) = (launch.function, launch.blocks);
        // AMD's GPUs count a grid's threads in 32 bits.
        check::that(blocks.checked_mul(threads).is_some(), || {
            format!("a kernel can't run in {blocks} blocks of {threads} threads")
        })?;
        let mut arguments = launch.arguments.pointers();
        // SAFETY: by the caller's promise.
        self.call("launch a kernel", || unsafe {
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
        })
    }

    unsafe fn copy(&self, stream: Handle, from: u64, to: u64, size: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        self.call("copy", || unsafe {
            runtime::hipMemcpyAsync(to as Handle, from as Handle, size, hipMemcpyDefault, stream)
        })
    }

    unsafe fn clear(&self, stream: Handle, at: u64, size: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        self.call("clear", || unsafe { runtime::hipMemsetAsync(at as Handle, 0, size, stream) })
    }

    fn event(&self, sleeps: bool) -> Result<Handle> {
        let flags = sys::hipEventDisableTiming | if sleeps { sys::hipEventBlockingSync } else { 0 };
        let mut event = null_mut();
        // SAFETY: the call writes one handle.
        self.call("make a fence", || unsafe {
            runtime::hipEventCreateWithFlags(&mut event, flags)
        })?;
        Ok(event)
    }

    unsafe fn record(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: both handles are live.
        self.call("set a fence", || unsafe { runtime::hipEventRecord(event, stream) })
    }

    unsafe fn hold(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: both handles are live.
        let hold = || unsafe { runtime::hipStreamWaitEvent(stream, event, 0) };
        self.call("order two streams", hold)
    }

    unsafe fn wait_for_event(&self, event: Handle) -> Result<()> {
        // SAFETY: the event is live.
        self.call("wait at a fence", || unsafe { runtime::hipEventSynchronize(event) })
    }

    unsafe fn wait_for_stream(&self, stream: Handle) -> Result<()> {
        // SAFETY: the GPU stream is live.
        self.call("finish a step", || unsafe { runtime::hipStreamSynchronize(stream) })
    }

    fn wait_for_all(&self) -> Result<()> {
        // SAFETY: the call takes no pointer.
        self.call("finish all work", || unsafe { runtime::hipDeviceSynchronize() })
    }

    unsafe fn free(&self, resource: Resource) -> Result<()> {
        // SAFETY: by the caller's promise.
        self.call("free", || unsafe {
            match resource {
                Resource::Memory(Location::Device, address) => runtime::hipFree(address as Handle),
                Resource::Memory(Location::Pinned, address) => {
                    runtime::hipHostFree(address as Handle)
                }
                Resource::Pin(address) => runtime::hipHostUnregister(address as Handle),
                Resource::Module(module) => runtime::hipModuleUnload(module),
                Resource::Stream(stream) => runtime::hipStreamDestroy(stream),
                Resource::Event(event) => runtime::hipEventDestroy(event),
            }
        })
    }
}
