//! An open GPU. Every resource that is made through its driver holds a reference to it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use laneway_device::{Bytes, DeviceError, Guards, Result};
use parking_lot::Mutex;

use super::backlog::Backlog;
use crate::driver::{Card, Driver, Location, Resource};

#[derive(Debug)]
pub struct Context {
    pub driver: Box<dyn Driver>,
    card: Card,
    allocations: AtomicU64,
    guards: Mutex<Option<Guards>>,
    kernel_cache: Mutex<Option<PathBuf>>,
}

impl Context {
    pub fn new(driver: impl Driver, card: Card) -> Self {
        Self {
            card,
            driver: Box::new(driver),
            allocations: AtomicU64::new(0),
            guards: Mutex::new(None),
            kernel_cache: Mutex::new(None),
        }
    }

    pub fn card(&self) -> &Card {
        &self.card
    }

    /// Whether both contexts are for the same GPU, and so reach the same memory.
    pub fn is_same_gpu(&self, other: &Self) -> bool {
        let identity = |card: &Card| (card.ordinal, card.interface);
        std::ptr::eq(self, other) || identity(self.card()) == identity(other.card())
    }

    /// Allocates `size` bytes, and counts the allocation.
    pub(super) fn allocate(
        &self,
        location: Location,
        purpose: &'static str,
        size: usize,
    ) -> Result<u64> {
        // The limit is far more than any GPU has. A driver may call larger sizes invalid, rather
        // than report that it is out of memory.
        let possible = (size as u64) < 1 << 44;
        let address = if possible { self.driver.allocate(location, size.max(1))? } else { None };
        self.allocations.fetch_add(u64::from(address.is_some()), Ordering::Relaxed);
        address.ok_or(DeviceError::OutOfMemory { purpose, size: Bytes::of(size) })
    }

    /// Pins `size` bytes, and counts that as an allocation. Returns `false` if no more can be
    /// pinned.
    ///
    /// # Safety
    ///
    /// The bytes must start at a page, and stay mapped until the pin is released.
    pub(super) unsafe fn pin(&self, at: u64, size: usize) -> Result<bool> {
        // SAFETY: by the caller's promise.
        let pinned = unsafe { self.driver.pin(at, size)? };
        self.allocations.fetch_add(u64::from(pinned), Ordering::Relaxed);
        Ok(pinned)
    }

    /// Waits for every GPU stream, including the launches that are held back for graphs.
    pub(super) fn wait_for_all(&self) -> Result<()> {
        Backlog::flush_all();
        self.driver.wait_for_all()
    }

    /// Waits for every GPU stream, then frees `resource`.
    ///
    /// # Safety
    ///
    /// The resource must belong to this driver, and must never be used again.
    pub(super) unsafe fn release(&self, resource: Resource) {
        // Errors are dropped: destructors can't return them, and a lost GPU has freed everything.
        let _ = self.wait_for_all();
        // SAFETY: by the caller's promise, and no GPU stream has work left.
        let _ = unsafe { self.driver.free(resource) };
    }

    pub fn allocations(&self) -> u64 {
        self.allocations.load(Ordering::Relaxed)
    }

    pub fn set_guards(&self, guards: Guards) {
        *self.guards.lock() = Some(guards);
    }

    pub fn set_kernel_cache(&self, folder: Option<PathBuf>) {
        *self.kernel_cache.lock() = folder;
    }

    pub(super) fn kernel_cache(&self) -> Option<PathBuf> {
        self.kernel_cache.lock().clone()
    }

    pub(super) fn guards(&self) -> Option<Guards> {
        self.guards.lock().clone()
    }
}
