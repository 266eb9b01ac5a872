//! Large amounts of pinned host memory, for the experts that the GPU copies from.
//!
//! The driver's own pinned allocations fault in and clear every page on one core, which is slow for
//! gigabytes. This memory is mapped as huge pages, filled by any number of threads, and only then
//! pinned.

use std::sync::Arc;

use laneway_device::{Bytes, DeviceError, Result};
use memmap2::MmapMut;

use super::Context;
use crate::driver::Resource;

/// Pinned bytes that never change. Dropping them waits for all GPU streams.
#[derive(Debug)]
pub struct PinnedMapping {
    context: Arc<Context>,
    memory: MmapMut,
}

impl PinnedMapping {
    /// Maps `size` zero bytes, lets `fill` write to them, and pins them.
    pub fn new(
        context: &Arc<Context>,
        purpose: &'static str,
        size: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let full = || DeviceError::OutOfMemory { purpose, size: Bytes::of(size) };
        let mut memory = MmapMut::map_anon(size).map_err(|_| full())?;
        // If huge pages are refused, pinning only takes longer.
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

    /// The memory's address, for copies that run in `context`.
    pub fn address_in(&self, context: &Context) -> Result<u64> {
        crate::require!(self.context.is_same_gpu(context), "experts are stored for another GPU");
        Ok(self.memory.as_ptr() as u64)
    }
}

impl Drop for PinnedMapping {
    fn drop(&mut self) {
        // SAFETY: we pinned it.
        unsafe { self.context.release(Resource::Pin(self.memory.as_ptr() as u64)) };
    }
}
