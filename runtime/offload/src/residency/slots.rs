//! What each expert slot holds, which lanes have pinned it, and which slot is overwritten next.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

use laneway_core::Lane;

use super::heat::Heat;

#[derive(Clone, Copy, Debug, Default)]
struct ExpertSlot {
    expert: Option<usize>,
    /// The lane that is copying the expert in. The other lane can't use the expert yet.
    arriving: Option<Lane>,
    /// Whether each lane has pinned the slot, which keeps it from being overwritten.
    is_pinned: [bool; 2],
    /// Whether the expert slot has an entry in [`ExpertSlots::queue`].
    is_queued: bool,
}

impl ExpertSlot {
    /// The heat of the slot's expert, which is how often steps have recently routed to it. An empty
    /// slot gives `None`, which sorts as the coldest.
    fn heat(&self, heat: &Heat) -> Option<u64> {
        self.expert.map(|expert| heat.of(expert))
    }
}

#[derive(Clone, Debug)]
pub(super) struct ExpertSlots {
    slots: Vec<ExpertSlot>,
    by_expert: Vec<Option<u32>>,
    /// The index of the first lent slot. The slots before it cache experts.
    kept: u32,
    /// Each lane's pinned slots, with the layers that they were pinned for.
    pins: [Vec<(u32, u32)>; 2],
    /// The slots that aren't lent, as a heap with the coldest (least used) on top. Heats only rise,
    /// so a stale entry can wait to be corrected until it comes to the top, and a hit need not
    /// touch the queue. A pinned slot is dropped when it comes to the top, and is queued again when
    /// it is released.
    queue: BinaryHeap<Reverse<(Option<u64>, u32)>>,
}

impl ExpertSlots {
    pub(super) fn new(slots: u32, experts: usize, heat: &Heat) -> Self {
        let mut new = Self {
            slots: vec![ExpertSlot::default(); slots as usize],
            by_expert: vec![None; experts],
            kept: slots,
            pins: Default::default(),
            queue: BinaryHeap::new(),
        };
        new.requeue(heat);
        new
    }

    pub(super) fn lent(&self) -> Range<u32> {
        self.kept..self.slots.len() as u32
    }

    /// Whether `expert` is in a slot, or is being copied into one.
    pub(super) fn holds(&self, expert: usize) -> bool {
        self.by_expert[expert].is_some()
    }

    #[inline]
    pub(super) fn find(&self, lane: Lane, expert: usize) -> Option<u32> {
        let is_there = |&slot: &u32| self.slots[slot as usize].arriving.is_none_or(|by| by == lane);
        self.by_expert[expert].filter(is_there)
    }

    #[inline]
    pub(super) fn pin(&mut self, lane: Lane, layer: u32, slot: u32) {
        if !std::mem::replace(&mut self.slots[slot as usize].is_pinned[lane as usize], true) {
            self.pins[lane as usize].push((slot, layer));
        }
    }

    pub(super) fn has_pins_on_loan(&self) -> bool {
        self.pins.iter().flatten().any(|&(slot, _)| slot >= self.kept)
    }

    /// Finds the unpinned expert slot whose expert has the least heat (recent use). Returns that
    /// heat, which is `None` for an empty slot, and the slot.
    pub(super) fn coldest(&mut self, heat: &Heat) -> Option<(Option<u64>, u32)> {
        loop {
            let mut top = self.queue.peek_mut()?;
            let Reverse((queued_at, index)) = *top;
            let slot = &mut self.slots[index as usize];
            if slot.is_pinned.contains(&true) {
                slot.is_queued = false;
                PeekMut::pop(top);
            } else if queued_at == slot.heat(heat) {
                return Some((queued_at, index));
            } else {
                *top = Reverse((slot.heat(heat), index));
            }
        }
    }

    /// Records that `lane` is copying `expert` into `slot`, and pins the slot.
    pub(super) fn fill(&mut self, lane: Lane, layer: u32, slot: u32, expert: usize) {
        self.empty(slot);
        self.by_expert[expert] = Some(slot);
        let filled = &mut self.slots[slot as usize];
        (filled.expert, filled.arriving) = (Some(expert), Some(lane));
        self.pin(lane, layer, slot);
    }

    fn empty(&mut self, slot: u32) -> Option<usize> {
        let slot = &mut self.slots[slot as usize];
        slot.arriving = None;
        slot.expert.take().inspect(|&expert| self.by_expert[expert] = None)
    }

    pub(super) fn release(&mut self, lane: Lane, layers: Range<u32>, heat: &Heat) {
        let pins = &mut self.pins[lane as usize];
        for (index, _) in pins.extract_if(.., |(_, layer)| layers.contains(layer)) {
            let slot = &mut self.slots[index as usize];
            slot.is_pinned[lane as usize] = false;
            slot.arriving.take_if(|&mut by| by == lane);
            if index < self.kept && !std::mem::replace(&mut slot.is_queued, true) {
                self.queue.push(Reverse((slot.heat(heat), index)));
            }
        }
    }

    /// Empties the slots that `lane` was copying into.
    pub(super) fn abandon(&mut self, lane: Lane, heat: &Heat) {
        for (slot, _) in self.pins[lane as usize].clone() {
            if self.slots[slot as usize].arriving == Some(lane) {
                self.empty(slot);
            }
        }
        self.requeue(heat);
    }

    /// Lends the slots from index `kept` on. Returns each evicted expert with its slot, except for
    /// experts that were still being copied in.
    pub(super) fn keep(&mut self, kept: u32, heat: &Heat) -> Vec<(usize, u32)> {
        let newly_lent = kept..std::mem::replace(&mut self.kept, kept);
        let evict = |slot: u32| {
            let is_whole = self.slots[slot as usize].arriving.is_none();
            self.empty(slot).filter(|_| is_whole).map(|expert| (expert, slot))
        };
        let evicted = newly_lent.filter_map(evict).collect();
        self.requeue(heat);
        evicted
    }

    /// Rebuilds the heap of slots that is ordered for eviction. This is needed whenever a slot's
    /// heat (its expert's recent use) has fallen.
    pub(super) fn requeue(&mut self, heat: &Heat) {
        let queue = |(index, slot): (u32, &mut ExpertSlot)| {
            slot.is_queued = index < self.kept;
            slot.is_queued.then(|| Reverse((slot.heat(heat), index)))
        };
        self.queue = (0..).zip(&mut self.slots).filter_map(queue).collect();
    }
}
