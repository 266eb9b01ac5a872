//! The staging area, in which a read by layers keeps two layers' absent experts from step to step.

use std::ops::Range;

use laneway_core::Lane;

use crate::{CacheState, Move, Placed};

/// Borrowed expert slots, half for the even layers and half for the odd ones. The link fills one
/// half while the device computes on the other.
#[derive(Debug)]
pub(crate) struct StagingArea {
    slots: Range<u32>,
    halves: [Option<StagedLayer>; 2],
}

/// A layer whose experts are all on the device or being uploaded. Those that the expert cache
/// already held stay pinned in it.
#[derive(Debug)]
struct StagedLayer {
    layer: u32,
    experts: Vec<Placed>,
}

impl StagingArea {
    pub(crate) fn new(slots: Range<u32>) -> Self {
        Self { slots, halves: [None, None] }
    }

    /// Plans the uploads of `layer`'s absent experts, unless an earlier step has. Returns the slots
    /// of all the layer's experts.
    pub(crate) fn stage(
        &mut self,
        cache: &mut CacheState,
        layer: u32,
        moves: &mut Vec<Move>,
    ) -> &[Placed] {
        let half = &mut self.halves[layer as usize % 2];
        half.take_if(|staged| staged.layer != layer);
        let first = self.slots.start + layer % 2 * (self.slots.len() as u32 / 2);
        let staged = half.get_or_insert_with(|| {
            cache.report.staged_layers += 1;
            let mut experts = Vec::new();
            for (expert, cached) in cache.pin(Lane::Read, layer..layer + 1) {
                let slot = cached.unwrap_or(first + expert.index);
                let placed = Placed { expert: expert.index, slot };
                moves.extend(cached.is_none().then_some(Move::Upload { layer, placed }));
                experts.push(placed);
            }
            StagedLayer { layer, experts }
        });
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
