//! The pinned slots that every upload passes through.

use laneway_core::plan::uploads::RING_SLOTS;
use laneway_core::{Bytes, Fault};

/// [`RING_SLOTS`] slots of one size, used in turn.
///
/// Allocating pinned memory stalls the whole device, so an upload never grows the ring: only
/// [`resize`](Self::resize) does, which the engine asks for while nothing runs. `S` is the back
/// end's slot, and must wait for its own last copy before it is filled again.
#[derive(Debug)]
pub struct UploadRing<S> {
    slots: Vec<S>,
    slot_size: Bytes,
    next: usize,
}

impl<S> Default for UploadRing<S> {
    fn default() -> Self {
        Self { slots: Vec::new(), slot_size: Bytes::ZERO, next: 0 }
    }
}

impl<S> UploadRing<S> {
    /// The size of each slot. It is zero until the first [`resize`](Self::resize).
    pub fn slot_size(&self) -> Bytes {
        self.slot_size
    }

    /// Replaces the slots with ones of `slot_size`. If an allocation fails, the old ones stay.
    pub fn resize<E>(
        &mut self,
        slot_size: Bytes,
        mut allocate: impl FnMut(Bytes) -> Result<S, E>,
    ) -> Result<(), E> {
        if slot_size != self.slot_size {
            self.slots = (0..RING_SLOTS).map(|_| allocate(slot_size)).collect::<Result<_, _>>()?;
            self.slot_size = slot_size;
        }
        Ok(())
    }

    /// The next slot, for an upload of `size`.
    pub fn lease(&mut self, size: Bytes) -> Result<&mut S, Fault> {
        let slot_size = self.slot_size;
        let slot = self.slots.get_mut(self.next).filter(|_| size <= slot_size);
        self.next = (self.next + 1) % RING_SLOTS;
        slot.ok_or_else(|| {
            Fault::step(format!("an upload of {size} met a ring slot of {slot_size}"))
        })
    }
}
