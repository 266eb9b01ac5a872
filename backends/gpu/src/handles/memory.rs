//! Memory on the GPU, and pinned memory on the host.

use std::marker::PhantomData;
use std::ptr::{slice_from_raw_parts_mut, with_exposed_provenance_mut};
use std::sync::Arc;

use laneway_device::{Guards, Result};

use super::Context;
use super::owned::Owned;
use crate::driver::{Call, Location, Resource};
use crate::require;

/// An allocation on the GPU or in pinned memory. If the context has guards, the allocation has one
/// on each side: a range of known bytes that reveals writes out of bounds.
#[derive(Debug)]
struct Allocation {
    /// The memory, including any guard bytes on each side that reveal writes out of bounds.
    memory: Owned,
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
        let guards = context.guards.lock().clone();
        let margin = if guards.is_some() { Guards::SIZE } else { 0 };
        let whole = size.saturating_add(2 * margin);
        let (kind, call) = (Resource::Memory(location), Call::Allocate(location, whole.max(1)));
        // SAFETY: `call` makes a resource of this `kind`, and takes no handle or address.
        let memory = unsafe { Owned::memory(context, kind, call, purpose, whole)? };
        let (start, address) = (memory.handle as u64, memory.handle as u64 + margin as u64);
        let new = Self { memory, location, purpose, address, size, guards };
        // SAFETY: all of these bytes were just allocated.
        unsafe {
            if margin > 0 {
                new.fill(start, Guards::BYTE, whole)?;
            }
            new.fill(address, 0, size)?;
        }
        Ok(new)
    }

    /// # Safety
    ///
    /// The bytes must be within the allocation or its guards, and the GPU must not be using them.
    unsafe fn fill(&self, at: u64, byte: u8, size: usize) -> Result<()> {
        let driver = &self.memory.context.driver;
        // SAFETY: by the caller's promise.
        unsafe {
            match self.location {
                Location::Device if size > 0 => driver.call(Call::Fill { at, byte, size })?,
                _ => on_host(at).write_bytes(byte, size),
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `from` must be the start of one of the allocation's guards, and the GPU must be idle.
    unsafe fn read_guard(&self, from: u64) -> Result<Vec<u8>> {
        let (driver, mut bytes) = (&self.memory.context.driver, vec![0; Guards::SIZE]);
        // SAFETY: by the caller's promise.
        unsafe {
            match self.location {
                Location::Device => driver.call(Call::Read { from, to: &mut bytes })?,
                Location::Pinned => on_host(from).copy_to(bytes.as_mut_ptr(), Guards::SIZE),
            }
        }
        Ok(bytes)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Some(guards) = &self.guards else { return };
        let idle = self.memory.context.wait_for_all();
        // Guard bytes that can't be read are passed on as empty, which `inspect` reports as a
        // fault.
        let [before, after] = [self.memory.handle as u64, self.address + self.size as u64]
            // SAFETY: these addresses are the guard bytes on either side of the allocation, and no
            // GPU stream has work left.
            .map(|at| idle.clone().and_then(|()| unsafe { self.read_guard(at) }));
        guards.inspect(self.purpose, &before.unwrap_or_default(), &after.unwrap_or_default());
    }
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
        self.whole.memory.handle_in(context, "a buffer belongs to another GPU")?;
        Ok(self.address)
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    /// Overwrites the bytes from `at` on, and waits until they have arrived.
    pub fn write(&mut self, at: usize, from: &[u8]) -> Result<()> {
        self.check(at, from.len())?;
        if from.is_empty() {
            return Ok(());
        }
        let to = self.address + at as u64;
        // SAFETY: the range is in bounds.
        unsafe { self.whole.memory.context.driver.call(Call::Write { from, to }) }
    }
}

/// An array in pinned host memory, which kernels and copies can reach. Its bytes start as zeros.
/// Dropping it waits for all GPU streams.
#[derive(Debug)]
pub struct HostArray<T>(Allocation, PhantomData<T>);

impl<T: Copy> HostArray<T> {
    pub fn zeroed(context: &Arc<Context>, purpose: &'static str, len: usize) -> Result<Self> {
        let size = len.saturating_mul(size_of::<T>());
        Ok(Self(Allocation::zeroed(context, Location::Pinned, purpose, size)?, PhantomData))
    }

    pub fn address(&self) -> u64 {
        self.0.address
    }

    /// A pointer to the items. The caller may touch them only while the GPU isn't using them.
    pub fn items(&self) -> *mut [T] {
        slice_from_raw_parts_mut(on_host(self.0.address).cast(), self.0.size / size_of::<T>())
    }
}
