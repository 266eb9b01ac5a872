//! The ring of pinned host buffers that every upload to a device passes through.

use laneway_core::plan::uploads::RING_SLOTS;
use laneway_core::{Bytes, Fault};

/// [`RING_SLOTS`] ring slots of one size, used in rotation.
///
/// Allocating pinned memory stalls the whole device, so an upload never grows the ring. Only
/// [`resize`](Self::resize) does, and the engine asks for that while no step runs. `S` is the back
/// end's type for a ring slot. The back end must wait for a ring slot's last copy before it fills
/// that slot again.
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
    /// The size of each ring slot, which is zero until the first [`resize`](Self::resize).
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

    /// The next ring slot, for an upload of `size`. Fails if the upload doesn't fit.
    pub fn lease(&mut self, size: Bytes) -> Result<&mut S, Fault> {
        let slot_size = self.slot_size;
        let slot = self.slots.get_mut(self.next).filter(|_| size <= slot_size);
        self.next = (self.next + 1) % RING_SLOTS;
        slot.ok_or_else(|| {
            Fault::step(format!("an upload of {size} met a ring slot of {slot_size}"))
        })
    }
}
