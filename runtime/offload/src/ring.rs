//! The order in which absent experts pass through a lane's ring of expert slots.
//!
//! The ring is a few slots that are reused in rotation. Experts run in groups called windows. A
//! window takes at most half of the ring, so that the link can fill the other half meanwhile, and
//! each ring slot gets its next upload right after its window has run.

use std::ops::Range;

use crate::residency::Expert;
use crate::{Move, Placed};

/// A queue of experts to run, which may span several layers. In that case a later layer's experts
/// are uploaded while an earlier layer is still computing.
#[derive(Debug, Default)]
pub(crate) struct Ring {
    slots: Range<u32>,
    queue: Vec<Entry>,
    /// The first entry of `queue` that has not been considered for an upload.
    next_upload: usize,
    /// The first entry of `queue` that has not run.
    next_run: usize,
    /// How many of the queue's experts have been uploaded, and how many of those have run.
    uploaded: usize,
    freed: usize,
    /// How many of the ring's slots the current window uses. A window that reaches the end of a
    /// layer is run as two moves, one for each layer, and this count covers both.
    in_window: usize,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    expert: Expert,
    /// The expert's slot in the cache or, once its upload is planned, in the ring.
    slot: Option<u32>,
    is_cached: bool,
}

impl Ring {
    pub(crate) fn new(slots: Range<u32>) -> Self {
        Self { slots, ..Self::default() }
    }

    /// Replaces the queue with `experts`, in order of layer, each with its slot if it is cached.
    pub(crate) fn start(&mut self, experts: impl Iterator<Item = (Expert, Option<u32>)>) {
        let mut queue = std::mem::take(&mut self.queue);
        queue.clear();
        queue.extend(experts.map(|(expert, slot)| Entry {
            expert,
            slot,
            is_cached: slot.is_some(),
        }));
        *self = Self { queue, ..Self::new(self.slots.clone()) };
    }

    /// Plans an upload into each free slot of the ring, while any absent expert is left.
    pub(crate) fn fill(&mut self, moves: &mut Vec<Move>) {
        while self.uploaded < self.freed + self.slots.len()
            && let Some(entry) = self.queue.get_mut(self.next_upload)
        {
            self.next_upload += 1;
            if !entry.is_cached {
                let slot = self.slots.start + (self.uploaded % self.slots.len()) as u32;
                let Expert { layer, index } = entry.expert;
                moves.push(Move::Upload { layer, placed: Placed { expert: index, slot } });
                entry.slot = Some(slot);
                self.uploaded += 1;
            }
        }
    }

    /// Plans the windows of `layer`, and every upload that can go before, between or after them.
    pub(crate) fn run_layer(&mut self, layer: u32, moves: &mut Vec<Move>) {
        self.fill(moves);
        while let Some(window) = self.next_window(layer) {
            moves.push(Move::Run { layer, window });
            self.fill(moves);
        }
    }

    fn next_window(&mut self, layer: u32) -> Option<Vec<Placed>> {
        let (widest, first) = ((self.slots.len() / 2).max(1), self.next_run);
        for entry in self.queue[first..].iter().take_while(|entry| entry.expert.layer == layer) {
            if !entry.is_cached {
                if self.in_window == widest {
                    self.in_window = 0;
                    if self.next_run > first {
                        break;
                    }
                }
                self.in_window += 1;
                self.freed += 1;
            }
            self.next_run += 1;
        }
        let place = |entry: &Entry| Some(Placed { expert: entry.expert.index, slot: entry.slot? });
        let mut window = Vec::with_capacity(self.next_run - first);
        window.extend(self.queue[first..self.next_run].iter().filter_map(place));
        (!window.is_empty()).then_some(window)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PER_LAYER: u32 = 4;
    const LAYERS: u32 = 3;
    /// The ring's first slot. In these tests expert number `n`, if cached, is in slot `n`, and the
    /// ring comes after those slots.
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
