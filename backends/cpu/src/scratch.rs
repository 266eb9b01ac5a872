//! Scratch memory for each of the pool's threads.

use bytemuck::Pod;
use laneway_device::Result;
use parking_lot::{Mutex, MutexGuard};

use crate::memory::{Heap, Memory};

/// Some items for each thread. A task finds in them whatever its thread's last task left.
pub struct PerThread<T>(Vec<Mutex<Memory<T>>>);

impl<T: Pod> PerThread<T> {
    /// Allocates `len` items for each of `threads`.
    pub fn new(heap: &Heap, purpose: &'static str, threads: usize, len: usize) -> Result<Self> {
        let each = (0..threads).map(|_| heap.sparse(purpose, &[len]).map(Mutex::new));
        each.collect::<Result<_>>().map(Self)
    }

    pub fn of(&self, thread: usize) -> MutexGuard<'_, Memory<T>> {
        self.0[thread].lock()
    }
}

/// Cuts parts of the given `lengths` from the start of `items`.
pub fn parts<T, const N: usize>(mut items: &mut [T], lengths: [usize; N]) -> [&mut [T]; N] {
    lengths.map(|length| items.split_off_mut(..length).expect("the scratch memory is large enough"))
}
