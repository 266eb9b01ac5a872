//! The room in which a read by layers keeps two layers' absent experts, from step to step.

use std::ops::Range;

use laneway_core::Lane;
use laneway_device::slots::{Placed, SlotQueue};
use laneway_device::{Device, Result};

use super::ExpertCache;

/// Borrowed slots, half for the even layers and half for the odd.
pub(super) struct Room {
    slots: Range<u32>,
    halves: [Option<Staged>; 2],
}

/// A layer whose experts are all on the device, or on their way. The cache's stay pinned.
struct Staged {
    layer: u32,
    window: Vec<Placed>,
}

impl Room {
    pub(super) fn new(slots: Range<u32>) -> Self {
        Self { slots, halves: [None, None] }
    }

    /// Starts the uploads of `layer` unless they have been, and returns where all its experts are.
    pub(super) fn stage<D: Device>(
        &mut self,
        cache: &ExpertCache<D>,
        queue: &mut dyn SlotQueue<D>,
        layer: u32,
    ) -> Result<&[Placed]> {
        let half = &mut self.halves[layer as usize % 2];
        if let Some(staged) = half.take().filter(|staged| staged.layer == layer) {
            return Ok(&half.insert(staged).window);
        }
        let first = self.slots.start + layer % 2 * cache.budget.per_layer;
        let mut window = Vec::new();
        for (expert, cached) in (0..).zip(cache.pin_layer(Lane::Read, layer)) {
            let placed = Placed { expert, slot: cached.unwrap_or(first + expert) };
            if cached.is_none() {
                cache.fetch(queue, Lane::Read, layer, placed)?;
            }
            window.push(placed);
        }
        cache.report().staged_layers += 1;
        Ok(&half.insert(Staged { layer, window }).window)
    }

    /// After a fence, forgets all layers but the `kept` ones, and releases their pins.
    pub(super) fn keep<D: Device>(&mut self, cache: &ExpertCache<D>, kept: Range<u32>) {
        for half in &mut self.halves {
            half.take_if(|staged| !kept.contains(&staged.layer));
        }
        cache.release(Lane::Read, 0..kept.start);
        cache.release(Lane::Read, kept.end..cache.layers().end);
    }
}
