//! The part of a GPU that a read is confined to while requests decode. CUDA calls it a green
//! context.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevResource, CUdevResourceType, CUgreenCtxCreate_flags};
use laneway_device::{Result, check};

use crate::api;
use crate::context::Context;

/// On Hopper and later chips, a partition has a multiple of eight multiprocessors.
const GRAIN: usize = 8;

/// A green context with eleven twelfths of the multiprocessors, rounded down to a multiple of
/// eight.
#[derive(Debug)]
pub struct Partition {
    pub multiprocessors: usize,
    context: Arc<Context>,
    pub handle: sys::CUgreenCtx,
}

// SAFETY: the handle only makes streams, and the driver locks it for that.
unsafe impl Send for Partition {}
// SAFETY: as above.
unsafe impl Sync for Partition {}

impl Partition {
    /// Divides a GPU that has `all` multiprocessors. Fails if it can't be divided.
    pub fn new(context: &Arc<Context>, all: usize) -> Result<Self> {
        const WHAT: &str = "divide the GPU";
        let device = context.device;
        let wanted = (all * 11 / 12 / GRAIN * GRAIN) as u32;
        // SAFETY: all zeros is a valid resource, whose type is "invalid".
        let [mut whole, mut part]: [CUdevResource; 2] = unsafe { std::mem::zeroed() };
        let (mut parts, mut description, mut handle) = (1, null_mut(), null_mut());

        let kind = CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM;
        // SAFETY: the call writes one resource.
        context.call(WHAT, || unsafe { api::cuDeviceGetDevResource(device, &mut whole, kind) })?;
        // SAFETY: the call writes at most `parts` resources, and the remainder may be null.
        context.call(WHAT, || unsafe {
            api::cuDevSmResourceSplitByCount(&mut part, &mut parts, &whole, null_mut(), 0, wanted)
        })?;
        // SAFETY: the call above either filled in the union's `sm` member, or left the union all
        // zeros.
        let multiprocessors = unsafe { part.__bindgen_anon_1.sm.smCount } as usize;
        let divided = (all / 2..all).contains(&multiprocessors);
        check::that(divided, || format!("{all} multiprocessors don't divide"))?;

        // SAFETY: the call reads one resource and writes one handle.
        context.call(WHAT, || unsafe {
            api::cuDevResourceGenerateDesc(&mut description, &mut part, 1)
        })?;
        let flags = CUgreenCtxCreate_flags::CU_GREEN_CTX_DEFAULT_STREAM as u32;
        // SAFETY: the description is this device's, and the call writes one handle.
        context.call(WHAT, || unsafe {
            api::cuGreenCtxCreate(&mut handle, description, device, flags)
        })?;
        Ok(Self { multiprocessors, context: context.clone(), handle })
    }
}

impl Drop for Partition {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and its streams keep the driver, and so `self`, alive.
        let _ = self.context.call("free", || unsafe { api::cuGreenCtxDestroy(self.handle) });
    }
}
