//! Which experts a device's cache holds, and in which of its slots.
//!
//! The plan moves no bytes. It answers with slots, and the back end makes the copies. In each layer
//! a lane [notes](Residency::note) its routing, [pins](Residency::pin) the experts that are there,
//! asks to [admit](Residency::admit) the others, and at its fence [releases](Residency::release)
//! them all. An expert takes another's slot only if it has been wanted clearly more often of late,
//! so a read's sweep over all the experts leaves those that the streams need.
//!
//! ```
//! use laneway_core::Lane;
//! use laneway_offload::residency::{Expert, Residency};
//!
//! let mut cache = Residency::new(1, 4, 2);
//! let wanted = Expert { layer: 0, index: 3 };
//! cache.note(Lane::Decode, 0, &[0, 0, 0, 1]);
//! assert_eq!(cache.pin(Lane::Decode, wanted), None);
//! let slot = cache.admit(Lane::Decode, wanted);
//! // The other lane sees it when the upload has reached its fence.
//! assert_eq!(cache.slot_of(Lane::Read, wanted), None);
//! cache.release(Lane::Decode, 0..1);
//! assert_eq!(cache.slot_of(Lane::Read, wanted), slot);
//! ```

mod heat;
mod slots;

use std::cmp::Reverse;
use std::ops::Range;

use heat::Heat;
use slots::Slots;

use laneway_core::Lane;

/// A newcomer must be hotter than its victim by one part in this many, or equals would take turns.
const MARGIN: u64 = 4;

/// Names one of a stage's experts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Expert {
    /// Its layer, counted from the stage's first.
    pub layer: u32,
    /// Its id in the layer.
    pub index: u32,
}

/// A copy on the device that saves a hot expert from a slot that has been lent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Relocation {
    /// The expert that moves.
    pub expert: Expert,
    /// The lent slot that it is in.
    pub from: u32,
    /// The slot that it overwrites.
    pub to: u32,
}

/// How decode steps have fared. An expert counts once in each step that routes to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// How often it was in the cache.
    pub hits: u64,
    /// How often it wasn't.
    pub misses: u64,
}

/// The plan of one device's expert cache. An expert that the stage doesn't have is never in it.
#[derive(Clone, Debug)]
pub struct Residency {
    layers: u32,
    per_layer: u32,
    heat: Heat,
    slots: Slots,
    /// The experts that are to fill empty slots, the first last.
    refills: Vec<usize>,
    tally: Tally,
}

impl Residency {
    /// An empty cache of `slots` slots, for `layers` layers of `per_layer` experts.
    pub fn new(layers: u32, per_layer: u32, slots: u32) -> Self {
        let experts = layers as usize * per_layer as usize;
        let heat = Heat::new(layers, experts);
        let slots = Slots::new(slots, experts, &heat);
        Self { layers, per_layer, heat, slots, refills: Vec::new(), tally: Tally::default() }
    }

    /// Learns from a layer's routing: the `rows` that each expert has, by id.
    pub fn note(&mut self, lane: Lane, layer: u32, rows: &[u32]) {
        let Some(first) = self.number(Expert { layer, index: 0 }) else { return };
        let rows = &rows[..rows.len().min(self.per_layer as usize)];
        if lane == Lane::Decode {
            for (expert, _) in (first..).zip(rows).filter(|&(_, &rows)| rows > 0) {
                match self.slots.find(lane, expert) {
                    Some(_) => self.tally.hits += 1,
                    None => self.tally.misses += 1,
                }
            }
        }
        self.heat.note(lane, first, rows);
        if self.heat.rescale() {
            self.slots.requeue(&self.heat);
        }
    }

    /// Where `lane` would find `expert` now.
    pub fn slot_of(&self, lane: Lane, expert: Expert) -> Option<u32> {
        self.slots.find(lane, self.number(expert)?)
    }

    /// Finds `expert`, and keeps its slot from being overwritten until `lane` releases it.
    pub fn pin(&mut self, lane: Lane, expert: Expert) -> Option<u32> {
        self.slot_of(lane, expert).inspect(|&slot| self.slots.pin(lane, expert.layer, slot))
    }

    /// The slot that `lane` must upload an absent expert into, if it has earned one. The slot is
    /// pinned, and the other lane doesn't see the expert until it is released.
    pub fn admit(&mut self, lane: Lane, expert: Expert) -> Option<u32> {
        let number = self.number(expert).filter(|&number| !self.slots.holds(number))?;
        let (victim, slot) = self.slots.coldest(&self.heat)?;
        let has_earned_it = victim.is_none_or(|it| self.heat.of(number) > it + it / MARGIN);
        has_earned_it.then(|| {
            self.slots.fill(lane, expert.layer, slot, number);
            slot
        })
    }

    /// Admits the hottest absent expert to an empty slot, if there are both. Among equals, the
    /// layers take turns.
    pub fn refill(&mut self, lane: Lane) -> Option<(Expert, u32)> {
        self.slots.coldest(&self.heat).filter(|(victim, _)| victim.is_none())?;
        let number = self.next_refill().or_else(|| {
            self.rank_absent();
            self.next_refill()
        })?;
        let expert = self.expert(number);
        self.admit(lane, expert).map(|slot| (expert, slot))
    }

    /// Hears that `lane` has finished with these layers' experts, and its copies have arrived.
    pub fn release(&mut self, lane: Lane, layers: Range<u32>) {
        self.slots.release(lane, layers, &self.heat);
    }

    /// Releases all of `lane`'s pins after a failure. The slots that it was filling are empty.
    pub fn abandon(&mut self, lane: Lane) {
        self.slots.abandon(lane, &self.heat);
        self.release(lane, 0..self.layers);
    }

    /// Makes the loan exactly the top `slots` slots. Those that come back are empty.
    ///
    /// A hot expert in a lent slot takes the place of a colder one, as if the read lane had
    /// admitted it. Make those copies, and see that [the loan is clear](Self::is_loan_clear),
    /// before writing to the lent slots.
    #[must_use = "the plan takes these copies to be made"]
    pub fn lend(&mut self, slots: u32) -> Vec<Relocation> {
        let mut evicted = self.evict(slots);
        evicted.sort_by_key(|&(number, _)| Reverse(self.heat.of(number)));
        let relocate = |(number, from)| {
            let expert = self.expert(number);
            self.admit(Lane::Read, expert).map(|to| Relocation { expert, from, to })
        };
        evicted.into_iter().map_while(relocate).collect()
    }

    /// [Lends](Self::lend) for a device that can't copy between slots, and so loses their experts.
    pub fn lend_in_place(&mut self, slots: u32) {
        self.evict(slots);
    }

    /// The slots that are lent.
    pub fn lent(&self) -> Range<u32> {
        self.slots.lent()
    }

    /// Whether every pin that was on a slot when it was lent has been released.
    pub fn is_loan_clear(&self) -> bool {
        !self.slots.has_pins_on_loan()
    }

    /// How decode steps have fared so far.
    pub fn tally(&self) -> Tally {
        self.tally
    }

    fn evict(&mut self, slots: u32) -> Vec<(usize, u32)> {
        let kept = self.lent().end.saturating_sub(slots);
        if kept == self.lent().start {
            return Vec::new();
        }
        self.refills.clear();
        self.slots.keep(kept, &self.heat)
    }

    fn next_refill(&mut self) -> Option<usize> {
        std::iter::from_fn(|| self.refills.pop()).find(|&number| !self.slots.holds(number))
    }

    fn rank_absent(&mut self) {
        let (layers, per_layer) = (self.layers as usize, self.per_layer as usize);
        let in_turn = (0..layers * per_layer).map(|at| at % layers * per_layer + at / layers);
        self.refills = in_turn.rev().filter(|&number| !self.slots.holds(number)).collect();
        self.refills.sort_by_key(|&number| self.heat.of(number));
    }

    fn number(&self, Expert { layer, index }: Expert) -> Option<usize> {
        let exists = layer < self.layers && index < self.per_layer;
        exists.then(|| layer as usize * self.per_layer as usize + index as usize)
    }

    fn expert(&self, number: usize) -> Expert {
        let per_layer = self.per_layer as usize;
        Expert { layer: (number / per_layer) as u32, index: (number % per_layer) as u32 }
    }
}
