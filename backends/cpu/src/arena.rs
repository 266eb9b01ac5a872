//! The memory of an expert cache: equal slots, each leased to one holder at a time. A holder is an
//! expert, or the row buffers that a read has borrowed.

use std::ops::Range;
use std::sync::Arc;

use laneway_device::{Bytes, DeviceError, Result, check};
use parking_lot::Mutex;

use crate::kernels::Line;
use crate::memory::{Heap, Memory};

/// An expert slot's size is a multiple of this many bytes, and so is the address of every
/// allocation within a slot.
pub const ALIGNMENT: usize = size_of::<Line>();

pub struct Arena {
    memory: Memory<u8>,
    slot_size: usize,
    leased: Mutex<Vec<bool>>,
}

/// The exclusive use of some neighbouring expert slots. They become free again once every
/// allocation that was made in them has been dropped.
pub struct Lease {
    arena: Arc<Arena>,
    slots: Range<usize>,
    /// The range of the arena's bytes that this lease has not handed out yet.
    left: Mutex<Range<usize>>,
}

impl Arena {
    pub fn new(heap: &Heap, slots: usize, slot_size: usize) -> Result<Arc<Self>> {
        check::that(slot_size > 0 && slot_size.is_multiple_of(ALIGNMENT), || {
            format!("a slot of {slot_size} bytes is not whole lines of {ALIGNMENT}")
        })?;
        let memory = heap.dense("the expert cache", &[slots, slot_size])?.huge();
        Ok(Arc::new(Self { memory, slot_size, leased: Mutex::new(vec![false; slots]) }))
    }

    /// Leases `slots`, and returns a heap that allocates from them. Fails if any is already leased.
    pub fn lease(self: &Arc<Self>, slots: Range<usize>) -> Result<Heap> {
        let mut leased = self.leased.lock();
        let free = leased.get_mut(slots.clone()).filter(|leased| !leased.contains(&true));
        let refusal = || DeviceError::BadArguments(format!("the slots {slots:?} are not free"));
        free.ok_or_else(refusal)?.fill(true);
        let left = Mutex::new(slots.start * self.slot_size..slots.end * self.slot_size);
        Ok(Heap { guards: None, lease: Some(Arc::new(Lease { arena: self.clone(), slots, left })) })
    }
}

impl Lease {
    /// Hands out `size` zeroed bytes of the leased expert slots, which are the caller's alone for
    /// as long as this `Lease` lives.
    pub fn carve(&self, purpose: &'static str, size: usize) -> Result<*mut u8> {
        let mut left = self.left.lock();
        check::that(size <= left.len(), || {
            format!("{} for {purpose} don't fit the slots {:?}", Bytes::of(size), self.slots)
        })?;
        let start = self.arena.memory.start().wrapping_add(left.start);
        left.start += size.next_multiple_of(ALIGNMENT);
        // SAFETY: the bytes lie in expert slots that only this lease holds, and the lease hands out
        // each byte only once.
        unsafe { start.write_bytes(0, size) };
        Ok(start)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.arena.leased.lock()[self.slots.clone()].fill(false);
    }
}
