//! The expert cache's memory. An expert stays in its checkpoint until it is packed into a slot.

use std::ops::Range;
use std::sync::Arc;

use laneway_device::slots::{ExpertSource, Placed};
use laneway_device::{Bytes, DeviceError, Result, check};
use parking_lot::Mutex;

use crate::arena::Arena;
use crate::memory::Heap;
use crate::pool::Pool;
use crate::weights::Experts;

/// One layer's experts, in their checkpoint.
pub type Stored = Arc<dyn ExpertSource>;

/// The slots of an expert cache.
pub struct Slab {
    arena: Arc<Arena>,
    held: Mutex<Vec<Option<Arc<Held>>>>,
}

/// The expert that an expert slot holds, with its packed weights.
pub struct Held {
    layer: Stored,
    expert: u32,
    pub packed: Experts,
}

impl Slab {
    pub(crate) fn new(heap: &Heap, slots: u32, slot_size: Bytes) -> Result<Self> {
        let arena = Arena::new(heap, slots as usize, slot_size.get())?;
        Ok(Self { arena, held: Mutex::new(vec![None; slots as usize]) })
    }

    /// Drops the experts in `slots`, and returns a heap that allocates from those slots.
    pub(crate) fn vacate(&self, slots: Range<u32>) -> Result<Heap> {
        let slots = slots.start as usize..slots.end as usize;
        self.held.lock().get_mut(slots.clone()).unwrap_or_default().fill(None);
        self.arena.lease(slots)
    }

    /// Reads an expert from its checkpoint into `buffer`, and packs it into its slot.
    pub(crate) fn fetch(
        &self,
        stored: &Stored,
        Placed { expert, slot }: Placed,
        pool: &Pool,
        buffer: &mut Vec<u8>,
    ) -> Result<()> {
        check::index("expert", expert as usize, stored.count())?;
        let tensors = stored.read(expert as usize, buffer)?;
        self.fill(slot, |heap| {
            let packed = Experts::pack((heap, pool), &[tensors])?;
            Ok(Held { layer: stored.clone(), expert, packed })
        })
    }

    pub(crate) fn relocate(&self, from: u32, to: u32) -> Result<()> {
        let held = self.at(from)?;
        self.fill(to, |heap| {
            let packed = held.packed.copy_to(heap)?;
            Ok(Held { layer: held.layer.clone(), expert: held.expert, packed })
        })
    }

    /// The expert that `placed` names, if its slot really holds it.
    pub(crate) fn get(&self, stored: &Stored, placed: Placed) -> Result<Arc<Held>> {
        let Placed { expert, slot } = placed;
        let held = self.at(slot)?;
        check::that(Arc::ptr_eq(&held.layer, stored) && held.expert == expert, || {
            format!("slot {slot} doesn't hold this layer's expert {expert}")
        })?;
        Ok(held)
    }

    fn at(&self, slot: u32) -> Result<Arc<Held>> {
        let held = self.held.lock().get(slot as usize).cloned().flatten();
        held.ok_or_else(|| DeviceError::BadArguments(format!("slot {slot} holds no expert")))
    }

    fn fill(&self, slot: u32, make: impl FnOnce(&Heap) -> Result<Held>) -> Result<()> {
        check::index("slot", slot as usize, self.held.lock().len())?;
        let held = make(&self.vacate(slot..slot + 1)?)?;
        self.held.lock()[slot as usize] = Some(Arc::new(held));
        Ok(())
    }
}
