//! Makes calls in a GPU's primary context.

use std::ptr::null_mut;

use cudarc::driver::sys;
use laneway_device::Result;
use laneway_gpu::driver::Status;

use crate::api;
use crate::status::check;

/// A reference to one GPU's primary context, which the rest of the process may share.
#[derive(Debug)]
pub struct Context {
    /// Whether a kernel can start before the previous one has ended. See `await_previous_kernel` in
    /// the kernels' sources.
    pub overlaps_kernels: bool,
    pub device: sys::CUdevice,
    handle: sys::CUcontext,
}

// SAFETY: a context can be current on any number of threads, and the driver locks it.
unsafe impl Send for Context {}
// SAFETY: a context can be current on any number of threads at once, and the driver locks it.
unsafe impl Sync for Context {}

impl Context {
    /// Opens a GPU whose compute capability is `architecture`, as in `sm_90`.
    pub fn open(device: sys::CUdevice, architecture: usize) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the driver is started, and writes one handle.
        check("open the GPU", unsafe { api::cuDevicePrimaryCtxRetain(&mut handle, device) })?;
        Ok(Self { overlaps_kernels: architecture >= 90, device, handle })
    }

    /// Makes `call` with this context current, and then restores the thread's previous context.
    pub fn enter(&self, call: impl FnOnce() -> Status) -> Status {
        // SAFETY: we hold the context.
        unsafe { api::cuCtxPushCurrent_v2(self.handle) }.and_then(|| {
            let status = call();
            // SAFETY: this undoes the push, and writes one handle.
            unsafe { api::cuCtxPopCurrent_v2(&mut null_mut()) };
            status
        })
    }

    /// Makes `call` in this context. If it fails, the error says that it was trying to do `what`.
    pub fn call(&self, what: &str, call: impl FnOnce() -> Status) -> Result<()> {
        check(what, self.enter(call))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this undoes `open`. Whatever was made in the context keeps `self` alive.
        unsafe { api::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}
