//! An open GPU. Every resource that is made through its driver holds a reference to it.

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;

use laneway_device::{Bytes, Guards, Result};
use parking_lot::Mutex;

use super::backlog::Backlog;
use crate::driver::{Call, Card, Driver};

#[derive(Debug)]
pub struct Context {
    pub driver: Box<dyn Driver>,
    pub card: Card,
    /// How many times memory has been allocated or pinned.
    pub allocations: AtomicU64,
    /// If this is set, later allocations get guard bytes.
    pub guards: Mutex<Option<Guards>>,
    /// The folder in which compiled kernels are kept.
    pub kernel_cache: Mutex<Option<PathBuf>>,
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

    /// How much of the GPU's memory is free.
    pub fn free_memory(&self) -> Result<Bytes> {
        let mut free = 0;
        // SAFETY: the call takes no handle or address.
        unsafe { self.driver.call(Call::MeasureMemory(&mut free)) }.map(|()| Bytes::of(free))
    }

    /// Waits for every GPU stream. It first starts any kernel launches that are waiting to be
    /// batched into a graph.
    pub(super) fn wait_for_all(&self) -> Result<()> {
        Backlog::flush_all();
        // SAFETY: the call takes no handle or address.
        unsafe { self.driver.call(Call::WaitForAll) }
    }
}
