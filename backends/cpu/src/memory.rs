//! Zeroed memory from the operating system, which costs nothing until it is first written.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use bytemuck::Pod;
use laneway_device::{Bytes, DeviceError, Guards, Result};
use memmap2::{MmapOptions, MmapRaw};

use crate::arena::Lease;

const HUGE_PAGE: usize = 2 << 20;

/// Where allocations come from: the operating system or, if there is a `lease`, some slots of the
/// expert cache.
#[derive(Default)]
pub struct Heap {
    pub guards: Option<Guards>,
    pub lease: Option<Arc<Lease>>,
}

/// An owned slice that is aligned to a cache line. If it comes from the operating system, it is
/// also aligned to a huge page.
pub struct Memory<T> {
    owner: Owner,
    start: *mut u8,
    size: usize,
    item: PhantomData<T>,
}

/// Keeps a [`Memory`]'s bytes alive, and keeps anything else from using them.
enum Owner {
    Mapping { map: MmapRaw, purpose: &'static str, guards: Option<Guards> },
    Lease { _held: Arc<Lease> },
}

// SAFETY: a `Memory` owns its bytes exclusively, as a boxed slice does.
unsafe impl<T: Send> Send for Memory<T> {}
// SAFETY: a shared reference to a `Memory` gives only shared access to its items.
unsafe impl<T: Sync> Sync for Memory<T> {}

impl Heap {
    /// Allocates as many items as the product of `counts`, without reserving memory for them. This
    /// suits buffers of which only a part may ever be written.
    pub fn sparse<T: Pod>(&self, purpose: &'static str, counts: &[usize]) -> Result<Memory<T>> {
        self.map(purpose, counts, MmapOptions::new().no_reserve_swap())
    }

    /// Allocates like [`sparse`](Self::sparse), for memory that is about to be filled. The system
    /// may then refuse it now, instead of killing the process later.
    pub fn dense<T: Pod>(&self, purpose: &'static str, counts: &[usize]) -> Result<Memory<T>> {
        self.map(purpose, counts, &mut MmapOptions::new())
    }

    fn map<T: Pod>(
        &self,
        purpose: &'static str,
        counts: &[usize],
        options: &mut MmapOptions,
    ) -> Result<Memory<T>> {
        let size = counts.iter().fold(size_of::<T>(), |size, &count| size.saturating_mul(count));
        if let Some(lease) = &self.lease {
            let (start, owner) =
                (lease.carve(purpose, size)?, Owner::Lease { _held: lease.clone() });
            return Ok(Memory { owner, start, size, item: PhantomData });
        }
        let margin = if self.guards.is_some() { Guards::SIZE } else { 0 };
        let map = options.len(size.saturating_add(HUGE_PAGE + 2 * margin)).map_anon();
        let mut map =
            map.map_err(|_| DeviceError::OutOfMemory { purpose, size: Bytes::of(size) })?;
        let at = margin + (map.as_ptr().addr() + margin).wrapping_neg() % HUGE_PAGE;
        map[at - margin..at].fill(Guards::BYTE);
        map[at + size..][..margin].fill(Guards::BYTE);
        let (map, guards) = (MmapRaw::from(map), self.guards.clone());
        let start = map.as_mut_ptr().wrapping_add(at);
        let owner = Owner::Mapping { map, purpose, guards };
        Ok(Memory { owner, start, size, item: PhantomData })
    }
}

impl<T> Memory<T> {
    /// Asks the operating system for huge pages, which are quicker to fill and to read through.
    pub fn huge(self) -> Self {
        // This is only advice. A system without huge pages refuses it, and nothing is lost.
        #[cfg(target_os = "linux")]
        if let Owner::Mapping { map, .. } = &self.owner {
            let at = self.start.addr() - map.as_ptr().addr();
            let _ = map.advise_range(memmap2::Advice::HugePage, at, self.size);
        }
        self
    }

    /// The address of the first byte, for an owner that hands out parts and never views the whole.
    pub fn start(&self) -> *mut u8 {
        self.start
    }
}

impl<T> Drop for Memory<T> {
    fn drop(&mut self) {
        if let Owner::Mapping { purpose, guards: Some(guards), .. } = &self.owner {
            // SAFETY: an allocation with guards is mapped with `Guards::SIZE` extra bytes on either
            // side.
            let [before, after] = unsafe {
                [self.start.sub(Guards::SIZE), self.start.add(self.size)]
                    .map(|side| std::slice::from_raw_parts(side, Guards::SIZE))
            };
            guards.inspect(purpose, before, after);
        }
    }
}

impl<T: Pod> Deref for Memory<T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        // SAFETY: the owner keeps the bytes alive, and nothing else reaches them.
        bytemuck::cast_slice(unsafe { std::slice::from_raw_parts(self.start, self.size) })
    }
}

impl<T: Pod> DerefMut for Memory<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the owner keeps the bytes alive, and `&mut self` makes the access exclusive.
        bytemuck::cast_slice_mut(unsafe { std::slice::from_raw_parts_mut(self.start, self.size) })
    }
}

/// Rows of a slice, lent to several threads that each write their own parts.
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    stride: usize,
    loan: PhantomData<&'a mut [T]>,
}

// SAFETY: a `Disjoint` only hands out slices, and its callers promise that no other overlaps one
// that can be written.
unsafe impl<T: Send + Sync> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    /// Views `items` as rows that start `stride` apart.
    pub fn new(items: &'a mut [T], stride: usize) -> Self {
        Self { start: items.as_mut_ptr(), len: items.len(), stride, loan: PhantomData }
    }

    /// Some columns of one row.
    ///
    /// # Safety
    ///
    /// While the result lives, no other part may overlap it.
    #[expect(clippy::mut_from_ref, reason = "the caller keeps the parts apart")]
    pub unsafe fn part(&self, row: usize, columns: Range<usize>) -> &mut [T] {
        // SAFETY: the part is within the slice, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.address(row, &columns), columns.len()) }
    }

    /// Some columns of one row, which several threads may read at once.
    ///
    /// # Safety
    ///
    /// While the result lives, no [part](Self::part) may overlap it.
    pub unsafe fn read(&self, row: usize, columns: Range<usize>) -> &[T] {
        // SAFETY: the columns are within the slice, and nothing writes them meanwhile.
        unsafe { std::slice::from_raw_parts(self.address(row, &columns), columns.len()) }
    }

    fn address(&self, row: usize, columns: &Range<usize>) -> *mut T {
        let at = row * self.stride + columns.start;
        assert!(columns.end <= self.stride && at + columns.len() <= self.len);
        self.start.wrapping_add(at)
    }

    /// One whole row.
    ///
    /// # Safety
    ///
    /// While the result lives, no other part may overlap it.
    #[expect(clippy::mut_from_ref, reason = "the caller keeps the rows apart")]
    pub unsafe fn row(&self, row: usize) -> &mut [T] {
        // SAFETY: the caller promises that no other part overlaps this row.
        unsafe { self.part(row, 0..self.stride) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_just_outside_an_allocation_is_found() {
        let guards = Guards::default();
        let heap = Heap { guards: Some(guards.clone()), lease: None };
        for (at, fault) in [
            (-1, Some("byte 1 before the start of rows was overwritten")),
            (0, None),
            (6, None),
            (7, Some("byte 1 after the end of rows was overwritten")),
        ] {
            let memory = heap.sparse::<u8>("rows", &[7]).unwrap();
            // SAFETY: the guard bytes on each side of the allocation are part of its mapping.
            unsafe { memory.start.offset(at).write(1) };
            drop(memory);
            assert_eq!(guards.take_fault().as_deref(), fault);
        }
    }
}
