//! Makes the moves of a walk, as far as the layers that the rows have reached allow.

use std::collections::VecDeque;
use std::num::NonZeroU32;

use laneway_core::{Lane, Rows};
use laneway_device::slots::{Placed, SlotQueue};
use laneway_device::{Device, Result};
use laneway_offload::ring::{Demand, Move, Turn, Walk};

use super::ExpertCache;

/// A walk through one layer, or through several as if their experts were one layer's. So the ring
/// fills with a later layer's experts while the rows are still in an earlier one.
pub(super) struct Itinerary {
    lane: Lane,
    first_layer: u32,
    /// The cache's slot for each expert of each layer, if it has one.
    cached: Vec<Option<u32>>,
    moves: VecDeque<Move>,
}

impl Itinerary {
    /// Plans a `walk` from `first_layer` on, for experts that are `cached` so and have these `rows`.
    pub(super) fn new<D: Device>(
        cache: &ExpertCache<D>,
        lane: Lane,
        walk: Walk,
        first_layer: u32,
        cached: Vec<Option<u32>>,
        rows: impl Iterator<Item = u32>,
    ) -> Self {
        let demand =
            |(slot, rows): (&Option<_>, _)| Demand { rows: Rows(rows), resident: slot.is_some() };
        let demands: Vec<_> = cached.iter().zip(rows).map(demand).collect();
        let ring = NonZeroU32::new(cache.division.ring(lane).len() as u32);
        let moves = walk.moves(&demands, ring.unwrap_or(NonZeroU32::MIN)).into();
        Self { lane, first_layer, cached, moves }
    }

    /// Starts the uploads that wait for no window.
    pub(super) fn upload<D: Device>(
        &mut self,
        cache: &ExpertCache<D>,
        queue: &mut dyn SlotQueue<D>,
    ) -> Result<()> {
        let (ring, per_layer) = (cache.division.ring(self.lane), cache.budget.per_layer);
        while let Some(&Move::Upload { expert, slot }) = self.moves.front() {
            let placed = Placed { expert: expert % per_layer, slot: ring.start + slot };
            cache.fetch(queue, self.lane, self.first_layer + expert / per_layer, placed)?;
            self.moves.pop_front();
        }
        Ok(())
    }

    /// Runs the experts of `layer` on `x`, with every upload that can go between its windows.
    pub(super) fn follow<D: Device>(
        &mut self,
        cache: &ExpertCache<D>,
        queue: &mut dyn SlotQueue<D>,
        layer: u32,
        x: &D::Operand,
    ) -> Result<()> {
        let (ring, per_layer) = (cache.division.ring(self.lane), cache.budget.per_layer);
        loop {
            self.upload(cache, queue)?;
            let Some(Move::Run(turns)) = self.moves.front_mut() else { return Ok(()) };
            let is_due = |turn: &mut Turn| self.first_layer + turn.expert / per_layer == layer;
            let place = |Turn { expert, slot, .. }| {
                let slot = slot.map(|slot| ring.start + slot).or(self.cached[expert as usize])?;
                Some(Placed { expert: expert % per_layer, slot })
            };
            let window: Vec<_> = turns.extract_if(.., is_due).filter_map(place).collect();
            let is_spent = turns.is_empty();
            cache.run(queue, x, layer, &window)?;
            if !is_spent {
                // The rest of the window is the next layer's, but these slots needn't wait for it.
                let is_free = |slot| window.iter().any(|placed| placed.slot == ring.start + slot);
                while matches!(self.moves.get(1), Some(&Move::Upload { slot, .. }) if is_free(slot))
                {
                    self.moves.swap(0, 1);
                    self.upload(cache, queue)?;
                }
                return Ok(());
            }
            self.moves.pop_front();
        }
    }
}
