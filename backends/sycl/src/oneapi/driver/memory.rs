//! Unified shared memory, on the device or pinned on the host.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use laneway_device::{Bytes, DeviceError, Guards, Result, check};
use laneway_gpu::driver::Location;
use sycl_rs_sys::usm::ffi as sys;

use super::Context;
use crate::oneapi::native;

const ALIGNMENT: usize = 64;

/// A number type in which every bit pattern is valid.
pub trait Number: Copy + Send + Sync {}

impl Number for u8 {}
impl Number for u16 {}
impl Number for u32 {}
impl Number for f32 {}

/// One allocation. Dropping it waits for everything that has been queued on its device.
#[derive(Debug)]
pub struct Buffer<T: Number> {
    context: Arc<Context>,
    start: NonNull<T>,
    len: usize,
    location: Location,
    purpose: &'static str,
    guards: Option<Guards>,
}

// SAFETY: it owns its memory, and SYCL lets any thread use or free that.
unsafe impl<T: Number> Send for Buffer<T> {}
// SAFETY: through a shared reference, only unsafe code can write.
unsafe impl<T: Number> Sync for Buffer<T> {}

impl<T: Number> Buffer<T> {
    /// Allocates as many numbers as the product of `factors`. They may hold anything.
    pub fn new(
        context: &Arc<Context>,
        location: Location,
        purpose: &'static str,
        factors: &[usize],
    ) -> Result<Self> {
        let len = factors.iter().fold(1, |len: usize, &factor| len.saturating_mul(factor));
        let (size, guards) = (len.saturating_mul(size_of::<T>()), context.guards.lock().clone());
        let no_room = || DeviceError::OutOfMemory { purpose, size: Bytes::of(size) };
        // A driver may grant more memory than exists, and fail only when it is used.
        if size as u64 > context.card.facts.memory {
            return Err(no_room());
        }
        if size > context.largest() {
            let (name, largest) = (&context.card.found.name, context.largest());
            return Err(DeviceError::Unsupported(format!(
                "it needs {size} bytes in one piece for {purpose}, and {name} allocates at most \
                 {largest} at once"
            )));
        }

        let margin = if guards.is_some() { Guards::SIZE } else { 0 };
        let allocate = match location {
            Location::Device => sys::aligned_alloc_device,
            Location::Pinned => sys::aligned_alloc_host,
        };
        let whole = (size + 2 * margin).max(1);
        // SAFETY: the alignment is a power of two, and the size is not zero.
        let base = unsafe { allocate(ALIGNMENT, whole, context.copier.handle()) };
        let base = base.ok().and_then(NonNull::new).ok_or_else(no_room)?;
        // SAFETY: the margin lies within the allocation.
        let start = unsafe { base.add(margin) };
        context.allocations.fetch_add(1, Relaxed);
        context.held.fetch_add(held(location, size), Relaxed);

        let context = context.clone();
        let buffer = Self { context, start: start.cast(), len, location, purpose, guards };
        for guard in buffer.guard_starts() {
            // SAFETY: a guard has `Guards::SIZE` bytes.
            unsafe { buffer.set(guard, Guards::BYTE, Guards::SIZE)? };
        }
        Ok(buffer)
    }

    /// Allocates as many zeros on the device as the product of `factors`.
    pub fn zeroed(
        context: &Arc<Context>,
        purpose: &'static str,
        factors: &[usize],
    ) -> Result<Self> {
        let buffer = Self::new(context, Location::Device, purpose, factors)?;
        // SAFETY: these are the buffer's own bytes.
        unsafe { buffer.set(buffer.start().cast(), 0, buffer.size())? };
        Ok(buffer)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn start(&self) -> *mut T {
        self.start.as_ptr()
    }

    /// The buffer's address. Fails if it belongs to another device than that of `context`.
    pub fn on(&self, context: &Context) -> Result<*mut T> {
        let ours = ptr::eq(context, &*self.context);
        check::that(ours, || format!("the memory for {} is another device's", self.purpose))?;
        Ok(self.start())
    }

    /// Overwrites the numbers from `at` on, and waits until the device has them.
    pub fn write(&mut self, at: usize, numbers: &[T]) -> Result<()> {
        let (count, len) = (numbers.len(), self.len);
        check::that(at.saturating_add(count) <= len, || {
            format!("{count} numbers from {at} on don't fit a buffer of {len}")
        })?;
        // SAFETY: the numbers fit the buffer, as checked above, and the copy is done before the
        // borrow of `numbers` ends.
        unsafe { self.context.copier.copy(numbers.as_ptr(), self.start().add(at), count)? };
        self.context.copier.wait()
    }

    fn size(&self) -> usize {
        self.len * size_of::<T>()
    }

    /// The addresses of the guards before and after the buffer, if it has guards.
    fn guard_starts(&self) -> Vec<*mut u8> {
        let start = self.start().cast::<u8>();
        let both = [start.wrapping_sub(Guards::SIZE), start.wrapping_add(self.size())];
        self.guards.iter().flat_map(|_| both).collect()
    }

    /// # Safety
    ///
    /// The bytes must lie within the allocation.
    unsafe fn set(&self, to: *mut u8, byte: u8, size: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe { self.context.copier.fill(to, byte, size)? };
        self.context.copier.wait()
    }

    /// # Safety
    ///
    /// `guard` must be the start of one of the buffer's guards.
    unsafe fn read_guard(&self, guard: *const u8) -> Result<Vec<u8>> {
        let mut bytes = vec![0; Guards::SIZE];
        // SAFETY: the guard and `bytes` are both `Guards::SIZE` long, and the copy is done before
        // `bytes` is used or dropped.
        unsafe { self.context.copier.copy(guard, bytes.as_mut_ptr(), Guards::SIZE)? };
        self.context.copier.wait().map(|()| bytes)
    }
}

impl<T: Number> Drop for Buffer<T> {
    fn drop(&mut self) {
        self.context.drain();
        let mut base = self.start().cast();
        if let (Some(guards), &[before, after]) = (&self.guards, &self.guard_starts()[..]) {
            // SAFETY: a guard has `Guards::SIZE` bytes. If it can't be read, it is reported as too
            // short.
            let read = |guard| unsafe { self.read_guard(guard) }.unwrap_or_default();
            guards.inspect(self.purpose, &read(before), &read(after));
            base = before;
        }
        // SAFETY: this is the allocation's address, and nothing that uses it is still queued.
        // A failure only leaks it.
        let _ = unsafe { native::release(self.context.copier.handle(), base) };
        self.context.held.fetch_sub(held(self.location, self.size()), Relaxed);
    }
}

/// How many bytes of the device's own memory an allocation takes.
fn held(location: Location, size: usize) -> u64 {
    if location == Location::Device { size as u64 } else { 0 }
}
