//! Large amounts of pinned host memory, for the experts that the GPU copies from.
//!
//! The driver's own pinned allocations fault in and clear every page on one core, which is slow for
//! gigabytes. This memory is mapped as huge pages, filled by any number of threads, and only then
//! pinned.

use std::sync::Arc;

use laneway_device::{Bytes, DeviceError, Result};
use memmap2::MmapMut;

use super::Context;
use super::owned::Owned;
use crate::driver::{Call, Resource};

/// Pinned bytes that never change. Dropping them waits for all GPU streams.
#[derive(Debug)]
pub struct PinnedMapping {
    /// This field comes first, so that the memory is unpinned before it is unmapped.
    pin: Owned,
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
        let call = Call::Pin { at: memory.as_mut_ptr().cast(), size };
        // SAFETY: the mapping starts at a page, and outlives the pin.
        let pin = unsafe { Owned::memory(context, Resource::Pin, call, purpose, size)? };
        Ok(Self { pin, memory })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.memory
    }

    /// The memory's address, for copies that run in `context`.
    pub fn address_in(&self, context: &Context) -> Result<u64> {
        Ok(self.pin.handle_in(context, "experts are stored for another GPU")? as u64)
    }
}
