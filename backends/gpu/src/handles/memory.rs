//! Memory on the GPU, and pinned memory on the host.

use std::ptr::{slice_from_raw_parts_mut, with_exposed_provenance_mut};
use std::sync::Arc;

use laneway_device::{Guards, Result};

use super::Context;
use crate::driver::{Location, Resource};
use crate::require;

/// An allocation on the GPU or in pinned memory. If the context has guards, the allocation has one
/// on each side: a range of known bytes that reveals writes out of bounds.
#[derive(Debug)]
struct Allocation {
    context: Arc<Context>,
    location: Location,
    purpose: &'static str,
    address: u64,
    size: usize,
    guards: Option<Guards>,
}

impl Allocation {
    fn zeroed(
        context: &Arc<Context>,
        location: Location,
        purpose: &'static str,
        size: usize,
    ) -> Result<Self> {
        let guards = context.guards();
        let margin = margin(guards.as_ref());
        let start = context.allocate(location, purpose, size.saturating_add(2 * margin))?;
        let address = start + margin as u64;
        let new = Self { context: context.clone(), location, purpose, address, size, guards };
        // SAFETY: all of these bytes were just allocated.
        unsafe {
            if margin > 0 {
                new.fill(start, Guards::BYTE, size + 2 * margin)?;
            }
            new.fill(address, 0, size)?;
        }
        Ok(new)
    }

    /// # Safety
    ///
    /// The bytes must be within the allocation or its guards, and the GPU must not be using them.
    unsafe fn fill(&self, at: u64, byte: u8, size: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe {
            match self.location {
                Location::Device if size > 0 => self.context.driver.fill(at, byte, size)?,
                _ => on_host(at).write_bytes(byte, size),
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The bytes must be within the allocation or its guards. If they are pinned, the GPU must not
    /// be using them.
    unsafe fn read(&self, at: u64, size: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        // SAFETY: by the caller's promise.
        unsafe {
            match self.location {
                Location::Device if size > 0 => self.context.driver.read(at, &mut bytes)?,
                _ => on_host(at).copy_to_nonoverlapping(bytes.as_mut_ptr(), size),
            }
        }
        Ok(bytes)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let start = self.address - margin(self.guards.as_ref()) as u64;
        if let Some(guards) = &self.guards {
            let idle = self.context.wait_for_all();
            // Guards that can't be read are passed on as empty, which `inspect` reports as a fault.
            let [before, after] = [start, self.address + self.size as u64].map(|at| {
                // SAFETY: these are the allocation's guards, and no GPU stream has work left.
                idle.clone()
                    .and_then(|()| unsafe { self.read(at, Guards::SIZE) })
                    .unwrap_or_default()
            });
            guards.inspect(self.purpose, &before, &after);
        }
        // SAFETY: the memory is ours.
        unsafe { self.context.release(Resource::Memory(self.location, start)) };
    }
}

fn margin(guards: Option<&Guards>) -> usize {
    guards.map_or(0, |_| Guards::SIZE)
}

fn product(factors: &[usize]) -> usize {
    factors.iter().fold(1, |size, &factor| size.saturating_mul(factor))
}

fn on_host(address: u64) -> *mut u8 {
    with_exposed_provenance_mut(address as usize)
}

/// A range of an allocation on the GPU. Dropping the allocation's last `Buffer` waits for all GPU
/// streams.
#[derive(Debug)]
pub struct Buffer {
    whole: Arc<Allocation>,
    address: u64,
    size: usize,
}

impl Buffer {
    /// Every allocation starts at a multiple of this.
    pub const ALIGNMENT: usize = 256;

    /// Allocates as many zero bytes as the product of `factors`.
    pub fn zeroed(
        context: &Arc<Context>,
        purpose: &'static str,
        factors: &[usize],
    ) -> Result<Self> {
        let whole = Allocation::zeroed(context, Location::Device, purpose, product(factors))?;
        Ok(Self { address: whole.address, size: whole.size, whole: Arc::new(whole) })
    }

    /// The bytes from `at` on, as many as the product of `factors`. It shares this buffer's
    /// allocation.
    pub fn slice(&self, at: usize, factors: &[usize]) -> Result<Self> {
        let size = product(factors);
        self.check(at, size)?;
        Ok(Self { whole: self.whole.clone(), address: self.address + at as u64, size })
    }

    fn check(&self, at: usize, size: usize) -> Result<()> {
        let room = self.size;
        require!(at.saturating_add(size) <= room, "{size} bytes at {at} don't fit in {room}");
        Ok(())
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// The buffer's address. Fails if `context` is another GPU's.
    pub fn address_in(&self, context: &Context) -> Result<u64> {
        require!(self.whole.context.is_same_gpu(context), "a buffer belongs to another GPU");
        Ok(self.address)
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    /// Overwrites the bytes from `at` on, and waits until they have arrived.
    pub fn write<T: Copy>(&mut self, at: usize, values: &[T]) -> Result<()> {
        let size = size_of_val(values);
        self.check(at, size)?;
        if size == 0 {
            return Ok(());
        }
        // SAFETY: both ranges are in bounds.
        unsafe {
            self.whole.context.driver.write(
                values.as_ptr().cast(),
                self.address() + at as u64,
                size,
            )
        }
    }
}

/// Words in pinned host memory, which kernels and copies can reach. Dropping them waits for all GPU
/// streams.
#[derive(Debug)]
pub struct HostWords(Allocation);

impl HostWords {
    pub fn zeroed(context: &Arc<Context>, purpose: &'static str, len: usize) -> Result<Self> {
        Allocation::zeroed(context, Location::Pinned, purpose, len.saturating_mul(4)).map(Self)
    }

    pub fn address(&self) -> u64 {
        self.0.address
    }

    /// A pointer to the words. The caller may touch them only while the GPU isn't using them.
    pub fn words(&self) -> *mut [u32] {
        slice_from_raw_parts_mut(on_host(self.0.address).cast(), self.0.size / 4)
    }
}
