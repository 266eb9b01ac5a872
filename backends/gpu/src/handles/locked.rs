//! Gigabytes of host memory that the GPU copies from.
//!
//! The driver's own pinned allocations fault in and clear every page on one core. These are mapped
//! as huge pages, filled by any number of threads, and only then locked.

use std::sync::Arc;

use laneway_device::{Bytes, DeviceError, Result};
use memmap2::MmapMut;

use super::Context;
use crate::driver::Resource;

/// Pinned bytes that never change. Dropping them waits for all the GPU's streams.
#[derive(Debug)]
pub struct Locked {
    context: Arc<Context>,
    memory: MmapMut,
}

impl Locked {
    /// Gives `fill` so many zero bytes, and pins what it leaves in them.
    pub fn new(
        context: &Arc<Context>,
        purpose: &'static str,
        size: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let full = || DeviceError::OutOfMemory { purpose, size: Bytes::of(size) };
        let mut memory = MmapMut::map_anon(size).map_err(|_| full())?;
        // Small pages only take longer to pin.
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        fill(&mut memory)?;
        // SAFETY: the mapping is ours, and is unpinned before it is unmapped.
        let pinned = unsafe { context.pin(memory.as_ptr().expose_provenance() as u64, size)? };
        pinned.then(|| Self { context: context.clone(), memory }).ok_or_else(full)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.memory
    }

    /// Its address for copies that run in `context`.
    pub fn address_in(&self, context: &Context) -> Result<u64> {
        crate::require!(self.context.is_same_gpu(context), "experts are stored for another GPU");
        Ok(self.memory.as_ptr() as u64)
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        // SAFETY: we pinned it.
        unsafe { self.context.release(Resource::Pin(self.memory.as_ptr() as u64)) };
    }
}
