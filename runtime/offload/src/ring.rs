//! The order in which absent experts pass through a lane's ring of expert slots.
//!
//! The ring is a few slots that are reused in rotation. Experts run in groups called windows. A
//! window takes at most half of the ring, so that the link can fill the other half meanwhile, and
//! each ring slot gets its next upload right after its window has run.

use std::ops::Range;

use crate::residency::Expert;
use crate::{Move, Placed};
use laneway_core::positions;

/// A queue of experts to run, which may span several layers. In that case a later layer's experts
/// are uploaded while an earlier layer is still computing.
#[derive(Debug, Default)]
pub(crate) struct Ring {
    slots: Range<u32>,
    /// The experts to run: each one's layer, and its slot in the expert cache or in the expert
    /// ring.
    queue: Vec<(u32, Placed)>,
    /// The positions in `queue` of the experts that pass through the ring.
    absent: Vec<usize>,
    /// How many of the experts in `absent` have their uploads planned.
    uploaded: usize,
    /// The first entry of `queue` that has not run.
    next_run: usize,
}

impl Ring {
    pub(crate) fn new(slots: Range<u32>) -> Self {
        Self { slots, ..Self::default() }
    }

    /// Replaces the queue of experts to run with `experts`, which come in order of layer, each with
    /// its expert slot if it is cached.
    pub(crate) fn start(&mut self, experts: impl Iterator<Item = (Expert, Option<u32>)>) {
        // No cached expert is in a slot of the expert ring. So the ring's first slot serves as a
        // marker for the absent experts, until the loop below gives each its real slot in the ring.
        let unplaced = self.slots.start;
        self.queue.clear();
        self.queue.extend(experts.map(|(Expert { layer, index }, cached)| {
            (layer, Placed { expert: index, slot: cached.unwrap_or(unplaced) })
        }));
        positions(&self.queue, |(_, placed)| placed.slot == unplaced, &mut self.absent);
        for (&at, slot) in self.absent.iter().zip(self.slots.clone().cycle()) {
            self.queue[at].1.slot = slot;
        }
        (self.uploaded, self.next_run) = (0, 0);
    }

    /// Plans the upload of an absent expert into each free slot of the expert ring, while any
    /// absent expert is left.
    pub(crate) fn fill(&mut self, moves: &mut Vec<Move>) {
        let end = (self.absent_before(self.next_run) + self.slots.len()).min(self.absent.len());
        let entries = self.absent[self.uploaded..end].iter().map(|&at| self.queue[at]);
        moves.extend(entries.map(|(layer, placed)| Move::Upload { layer, placed }));
        self.uploaded = end;
    }

    /// Plans the windows of `layer`, and every upload that can go before, between or after them.
    ///
    /// The absent experts are divided, in order, into groups that each fill half of the expert
    /// ring. A window ends before the first expert of the next group, or at the end of its layer.
    pub(crate) fn run_layer(&mut self, layer: u32, moves: &mut Vec<Move>) {
        let group = (self.slots.len() / 2).max(1);
        let layer_end = self.queue.partition_point(|&(of, _)| of <= layer);
        self.fill(moves);
        while self.next_run < layer_end {
            let next_group = self.absent_before(self.next_run + 1).max(1).next_multiple_of(group);
            let end = self.absent.get(next_group).map_or(layer_end, |&at| at.min(layer_end));
            let window = self.queue[self.next_run..end].iter().map(|&(_, placed)| placed).collect();
            moves.push(Move::Run { layer, window });
            self.next_run = end;
            self.fill(moves);
        }
    }

    /// How many of the first `end` experts in `queue` are not in the expert cache.
    fn absent_before(&self, end: usize) -> usize {
        self.absent.partition_point(|&at| at < end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PER_LAYER: u32 = 4;
    const LAYERS: u32 = 3;
    /// The expert ring's first slot. In these tests expert number `n`, if cached, is in slot `n`,
    /// and the expert ring comes after those slots.
    const FIRST: u32 = LAYERS * PER_LAYER;

    /// Plans three layers in which expert number `n` is cached if bit `n` of `cached` is set, and
    /// checks each move against what a ring of `size` slots holds by then.
    fn check(cached: u32, size: u32) {
        let is_cached = |number: &u32| cached >> number & 1 == 1;
        let expert = |number| Expert { layer: number / PER_LAYER, index: number % PER_LAYER };
        let mut ring = Ring::new(FIRST..FIRST + size);
        ring.start((0..FIRST).map(|it| (expert(it), Some(it).filter(is_cached))));
        let mut to_upload = (0..FIRST).filter(|number| !is_cached(number)).peekable();
        let (mut to_run, mut held) = (0..FIRST, vec![None; size as usize]);
        for current in 0..LAYERS {
            let mut moves = Vec::new();
            ring.run_layer(current, &mut moves);
            for next in moves {
                match next {
                    Move::Upload { layer, placed: Placed { expert, slot } } => {
                        let number = layer * PER_LAYER + expert;
                        assert_eq!(to_upload.next(), Some(number));
                        assert_eq!(held[(slot - FIRST) as usize].replace(number), None);
                    }
                    Move::Run { layer, window } => {
                        let is_full = held.iter().all(Option::is_some);
                        assert!(is_full || to_upload.peek().is_none(), "the link idles");
                        let streamed = window.iter().filter(|it| it.slot >= FIRST).count() as u32;
                        assert!(layer == current && streamed <= (size / 2).max(1));
                        for Placed { expert, slot } in window {
                            let found = match slot.checked_sub(FIRST) {
                                Some(in_ring) => held[in_ring as usize].take(),
                                None => Some(slot).filter(is_cached),
                            };
                            let number = Some(layer * PER_LAYER + expert);
                            assert_eq!((found, to_run.next()), (number, number));
                        }
                    }
                    other => panic!("a ring planned {other:?}"),
                }
            }
            assert_eq!(to_run.start, (current + 1) * PER_LAYER);
        }
    }

    #[test]
    fn every_expert_runs_once_from_its_slot_and_the_link_never_idles() {
        (1..=7).for_each(|size| (0..1 << FIRST).for_each(|cached| check(cached, size)));
    }
}
