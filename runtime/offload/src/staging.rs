//! The staging area, in which a read by layers keeps two layers' absent experts from step to step.

use std::ops::Range;

use laneway_core::Lane;

use crate::{CacheState, Move, Placed};

/// The most uploads for the next layer that a step starts, unless it is its own layer's last. With
/// several hundred at once, a GPU's computing stalls until nearly all of them are done.
pub(crate) const UPLOADS_AHEAD: usize = 128;

/// Borrowed expert slots, half for the even layers and half for the odd ones. The link fills one
/// half while the device computes on the other.
#[derive(Debug)]
pub(crate) struct StagingArea {
    slots: Range<u32>,
    halves: [Option<StagedLayer>; 2],
}

/// A layer whose experts all have slots. Those that the expert cache already held stay pinned in it.
#[derive(Debug)]
struct StagedLayer {
    layer: u32,
    experts: Vec<Placed>,
    /// The absent experts whose uploads have not been planned yet.
    unsent: Vec<Placed>,
}

impl StagingArea {
    pub(crate) fn new(slots: Range<u32>) -> Self {
        Self { slots, halves: [None, None] }
    }

    /// Plans the uploads of up to `most` of `layer`'s absent experts, among those that no earlier
    /// step has planned. Returns the slots of all the layer's experts.
    pub(crate) fn stage(
        &mut self,
        cache: &mut CacheState,
        layer: u32,
        most: usize,
        moves: &mut Vec<Move>,
    ) -> &[Placed] {
        let half = &mut self.halves[layer as usize % 2];
        half.take_if(|staged| staged.layer != layer);
        let first = self.slots.start + layer % 2 * (self.slots.len() as u32 / 2);
        let staged = half.get_or_insert_with(|| {
            cache.report.staged_layers += 1;
            let (mut experts, mut unsent) = (Vec::new(), Vec::new());
            for (expert, cached) in cache.pin(Lane::Read, layer..layer + 1) {
                let slot = cached.unwrap_or(first + expert.index);
                let placed = Placed { expert: expert.index, slot };
                unsent.extend(cached.is_none().then_some(placed));
                experts.push(placed);
            }
            StagedLayer { layer, experts, unsent }
        });
        // What is left needs some number of steps at `most` each, and this one takes an equal share.
        let left = staged.unsent.len();
        let sent = staged.unsent.drain(..left.div_ceil(left.div_ceil(most).max(1)));
        moves.extend(sent.map(|placed| Move::Upload { layer, placed }));
        &staged.experts
    }

    /// Forgets the staged layers that are not in `kept`, and unpins the cached experts of all
    /// layers outside `kept`. Call this only after the step's fence.
    pub(crate) fn keep(&mut self, cache: &mut CacheState, kept: Range<u32>) {
        for half in &mut self.halves {
            half.take_if(|staged| !kept.contains(&staged.layer));
        }
        cache.residency.release(Lane::Read, 0..kept.start);
        cache.residency.release(Lane::Read, kept.end..cache.layout.layers().end);
    }
}

#[cfg(test)]
mod tests {
    use laneway_core::plan::lending::Lending;
    use laneway_core::{Bytes, Rows};

    use super::*;
    use crate::Layout;

    #[test]
    fn uploads_ahead_come_in_equal_parts_and_none_is_lost_or_repeated() {
        let layout = Layout::new(Lending::new(0, Bytes(10), Bytes(0)).experts(2, 390), 4, 4);
        let mut cache = CacheState::new(layout, Rows(100), vec![Bytes(10); 2], 1.0);
        let (mut area, mut moves) = (StagingArea::new(0..780), Vec::new());
        let planned = [UPLOADS_AHEAD, UPLOADS_AHEAD, usize::MAX, usize::MAX].map(|most| {
            assert_eq!(area.stage(&mut cache, 1, most, &mut moves).len(), 390);
            moves.len()
        });
        assert_eq!(planned, [98, 196, 390, 390]);
        let placed = |expert| Placed { expert, slot: 390 + expert };
        let wanted = (0..390).map(|expert| Move::Upload { layer: 1, placed: placed(expert) });
        assert_eq!(moves, Vec::from_iter(wanted));
    }
}
