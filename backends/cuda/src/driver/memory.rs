//! Memory on the GPU, and pinned memory on the host.

use std::ptr::{null_mut, slice_from_raw_parts_mut};
use std::sync::Arc;

use cudarc::driver::sys;
use laneway_device::Result;

use super::Context;
use crate::require;

/// Bytes on the GPU. Dropping them waits for all its streams.
#[derive(Debug)]
pub struct Buffer {
    context: Arc<Context>,
    address: u64,
    size: usize,
}

impl Buffer {
    /// Allocates as many zero bytes as the product of `factors`.
    pub fn zeroed(
        context: &Arc<Context>,
        purpose: &'static str,
        factors: &[usize],
    ) -> Result<Self> {
        let size = factors.iter().fold(1_usize, |size, &factor| size.saturating_mul(factor));
        let mut address = 0;
        // SAFETY: it writes one address.
        let allocate = || unsafe { sys::cuMemAlloc_v2(&mut address, size.max(1)) };
        context.allocate(purpose, size, allocate)?;
        let buffer = Self { context: context.clone(), address, size };
        // SAFETY: the bytes are ours.
        context.call("clear memory", || unsafe { sys::cuMemsetD8_v2(address, 0, size) })?;
        buffer.settle().map(|()| buffer)
    }

    /// Its address for kernels that run in `context`.
    pub fn address_in(&self, context: &Context) -> Result<u64> {
        require!(self.context.device == context.device, "a buffer belongs to another GPU");
        Ok(self.address)
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    /// Overwrites the bytes from `at` on, and waits until they have arrived.
    pub fn write<T: Copy>(&mut self, at: usize, values: &[T]) -> Result<()> {
        let size = size_of_val(values);
        require!(at + size <= self.size, "{size} bytes at {at} don't fit in {}", self.size);
        // SAFETY: both ranges are in bounds, and the host's has been read when the call returns.
        self.context.call("copy to the GPU", || unsafe {
            sys::cuMemcpyHtoD_v2(self.address + at as u64, values.as_ptr().cast(), size)
        })?;
        self.settle()
    }

    /// All its bytes.
    pub fn read(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.size];
        // SAFETY: both ranges are whole, and the host's has been written when the call returns.
        self.context.call("copy from the GPU", || unsafe {
            sys::cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), self.address, self.size)
        })?;
        Ok(bytes)
    }

    /// Waits for the default stream, which the lanes' streams would not do by themselves.
    fn settle(&self) -> Result<()> {
        // SAFETY: null names the default stream.
        self.context.call("fill memory", || unsafe { sys::cuStreamSynchronize(null_mut()) })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and `release` waits for whatever uses it.
        self.context.release(|| unsafe { sys::cuMemFree_v2(self.address) });
    }
}

/// Pinned words, which the GPU copies by itself. Dropping them waits for all its streams.
///
/// Unlike cudarc's, they are not write-combined, so the host reads them at full speed.
#[derive(Debug)]
pub struct HostWords {
    context: Arc<Context>,
    words: *mut [u32],
}

// SAFETY: it owns its memory, as a `Box` does.
unsafe impl Send for HostWords {}

impl HostWords {
    pub fn zeroed(context: &Arc<Context>, purpose: &'static str, len: usize) -> Result<Self> {
        let (mut start, size) = (null_mut(), len.saturating_mul(4));
        // SAFETY: it writes one pointer.
        context.allocate(purpose, size, || unsafe {
            sys::cuMemHostAlloc(&mut start, size.max(1), sys::CU_MEMHOSTALLOC_PORTABLE)
        })?;
        // SAFETY: that many bytes were just allocated.
        unsafe { start.cast::<u8>().write_bytes(0, size) };
        Ok(Self { context: context.clone(), words: slice_from_raw_parts_mut(start.cast(), len) })
    }

    /// The words. They may be touched only while no copy of them is under way.
    pub fn words(&self) -> *mut [u32] {
        self.words
    }
}

impl Drop for HostWords {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and `release` waits for whatever uses it.
        self.context.release(|| unsafe { sys::cuMemFreeHost(self.words.cast()) });
    }
}
