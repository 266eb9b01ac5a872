//! The replacement policy: which experts a cache holds, and in which expert slots.
//!
//! In each layer, a lane [notes](Residency::note) its routes, [pins](Residency::pin) the experts
//! that are cached, and asks to [admit](Residency::admit) the others. At its fence it
//! [releases](Residency::release) them all. An expert takes another's slot only if it is clearly
//! hotter, that is, more often used of late. So a read that touches every expert doesn't evict the
//! experts that the streams need.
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
//! // The other lane finds the expert only after the uploading step's fence.
//! assert_eq!(cache.slot_of(Lane::Read, wanted), None);
//! cache.release(Lane::Decode, 0..1);
//! assert_eq!(cache.slot_of(Lane::Read, wanted), slot);
//! ```

mod heat;
mod slots;

use std::cmp::Reverse;
use std::ops::Range;

use laneway_core::Lane;

use self::heat::Heat;
use self::slots::ExpertSlots;
use crate::Move;

/// An expert evicts another only if it is hotter by one part in this many. Without a margin,
/// equally hot experts would keep evicting each other.
const MARGIN: u64 = 4;

/// Names one of a stage's experts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Expert {
    /// The expert's layer, counting the stage's layers that have experts.
    pub layer: u32,
    /// The expert's id in its layer.
    pub index: u32,
}

/// The contents of one stage's expert cache. An [`Expert`] that the stage doesn't have is never
/// found or admitted.
#[derive(Clone, Debug)]
pub struct Residency {
    layers: u32,
    per_layer: u32,
    heat: Heat,
    slots: ExpertSlots,
    /// The absent experts that are to fill empty slots, with the next one at the end.
    refills: Vec<usize>,
}

impl Residency {
    /// An empty cache of `slots` slots, for `layers` layers of `per_layer` experts.
    pub fn new(layers: u32, per_layer: u32, slots: u32) -> Self {
        let experts = layers as usize * per_layer as usize;
        let heat = Heat::new(layers, experts);
        let slots = ExpertSlots::new(slots, experts, &heat);
        Self { layers, per_layer, heat, slots, refills: Vec::new() }
    }

    /// Records a layer's routes in each expert's heat, the measure of its recent use. `rows` says
    /// how many rows each expert got, by id.
    pub fn note(&mut self, lane: Lane, layer: u32, rows: &[u32]) {
        let Some(first) = self.number(Expert { layer, index: 0 }) else { return };
        let rows = &rows[..rows.len().min(self.per_layer as usize)];
        self.heat.note(lane, first, rows);
        if self.heat.rescale() {
            self.slots.requeue(&self.heat);
        }
    }

    /// The slot in which `lane` would find `expert` now.
    #[inline]
    pub fn slot_of(&self, lane: Lane, expert: Expert) -> Option<u32> {
        self.slots.find(lane, self.number(expert)?)
    }

    /// Returns the slot of `expert` if it is cached, and keeps that slot from being overwritten
    /// until `lane` releases it.
    #[inline]
    pub fn pin(&mut self, lane: Lane, expert: Expert) -> Option<u32> {
        self.slot_of(lane, expert).inspect(|&slot| self.slots.pin(lane, expert.layer, slot))
    }

    /// Gives an absent `expert` a slot, if one is empty or holds an expert that has been used
    /// clearly less of late. The caller must then upload the expert into that slot. Until `lane`
    /// releases the slot, it is pinned and the other lane doesn't see the expert.
    #[inline]
    pub fn admit(&mut self, lane: Lane, expert: Expert) -> Option<u32> {
        let number = self.number(expert).filter(|&number| !self.slots.holds(number))?;
        let (victim, slot) = self.slots.coldest(&self.heat)?;
        let has_earned_it = victim.is_none_or(|it| self.heat.of(number) > it + it / MARGIN);
        has_earned_it.then(|| {
            self.slots.fill(lane, expert.layer, slot, number);
            slot
        })
    }

    /// Gives an empty slot to the absent expert that has been used most lately (the hottest), for
    /// the read lane to upload. Equally hot experts are taken from each layer in rotation, so that
    /// a new cache fills evenly.
    pub fn refill(&mut self) -> Option<(Expert, u32)> {
        self.slots.coldest(&self.heat).filter(|(victim, _)| victim.is_none())?;
        let number = self.next_refill().or_else(|| {
            self.rank_absent();
            self.next_refill()
        })?;
        let expert = self.expert(number);
        self.admit(Lane::Read, expert).map(|slot| (expert, slot))
    }

    /// Unpins the experts of `layers` that `lane` has pinned. This doesn't wait: call it only after
    /// the lane has finished computing with them and its uploads of them have arrived.
    pub fn release(&mut self, lane: Lane, layers: Range<u32>) {
        self.slots.release(lane, layers, &self.heat);
    }

    /// Releases all of `lane`'s pins after a failure. The slots that it was filling become empty.
    pub fn abandon(&mut self, lane: Lane) {
        self.slots.abandon(lane, &self.heat);
        self.release(lane, 0..self.layers);
    }

    /// Sets the loan to be the cache's last `slots` expert slots. Any other slots that were lent
    /// return to the cache empty, so 0 ends a loan.
    ///
    /// A hot expert in a lent slot takes the place of a colder one, as if the read lane had
    /// admitted it. The caller must make the moves that this returns, and wait until
    /// [the loan is clear](Self::is_loan_clear), before writing to the lent slots.
    pub fn lend(&mut self, slots: u32) -> Vec<Move> {
        let kept = self.lent().end.saturating_sub(slots);
        if kept == self.lent().start {
            return Vec::new();
        }
        self.refills.clear();
        let mut evicted = self.slots.keep(kept, &self.heat);
        evicted.sort_by_key(|&(number, _)| Reverse(self.heat.of(number)));
        let relocate = |(number, from)| {
            self.admit(Lane::Read, self.expert(number)).map(|to| Move::Relocate { from, to })
        };
        evicted.into_iter().map_while(relocate).collect()
    }

    /// The slots that are lent.
    pub fn lent(&self) -> Range<u32> {
        self.slots.lent()
    }

    /// Whether no lent slot is still pinned by a step that was using it before the loan.
    pub fn is_loan_clear(&self) -> bool {
        !self.slots.has_pins_on_loan()
    }

    fn next_refill(&mut self) -> Option<usize> {
        std::iter::from_fn(|| self.refills.pop()).find(|&number| !self.slots.holds(number))
    }

    fn rank_absent(&mut self) {
        let (layers, per_layer) = (self.layers as usize, self.per_layer as usize);
        let interleaved = (0..layers * per_layer).map(|at| at % layers * per_layer + at / layers);
        self.refills = interleaved.rev().filter(|&number| !self.slots.holds(number)).collect();
        self.refills.sort_by_key(|&number| self.heat.of(number));
    }

    /// An expert's index among all of the stage's experts.
    #[inline]
    fn number(&self, Expert { layer, index }: Expert) -> Option<usize> {
        let exists = layer < self.layers && index < self.per_layer;
        exists.then(|| layer as usize * self.per_layer as usize + index as usize)
    }

    fn expert(&self, number: usize) -> Expert {
        let per_layer = self.per_layer as usize;
        Expert { layer: (number / per_layer) as u32, index: (number % per_layer) as u32 }
    }
}
