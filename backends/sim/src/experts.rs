//! A model's experts, and which of them a step needs.

use std::num::NonZeroU32;

use laneway_engine::plan::experts::Demand;
use laneway_engine::{Bytes, Rows};

use crate::model::mix;

/// The experts of each layer. Those that aren't resident stream through a ring as steps need them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Experts {
    pub(crate) per_layer: u32,
    pub(crate) per_row: u32,
    pub(crate) size: Bytes,
    pub(crate) resident: u32,
    pub(crate) ring: NonZeroU32,
}

impl Experts {
    /// Layers of `per_layer` experts of `size` each, of which a row goes to `per_row`. None is
    /// resident, and the ring has 16 slots.
    pub fn new(per_layer: u32, per_row: u32, size: Bytes) -> Self {
        let per_layer = per_layer.max(1);
        let per_row = per_row.clamp(1, per_layer);
        Self { per_layer, per_row, size, resident: 0, ring: NonZeroU32::MIN }.ring(16)
    }

    /// Sets how many of each layer's experts the cache holds, while it has lent nothing.
    #[must_use]
    pub fn resident(self, resident: u32) -> Self {
        Self { resident: resident.min(self.per_layer), ..self }
    }

    /// Sets how many slots the ring has. The least is 1.
    #[must_use]
    pub fn ring(self, slots: u32) -> Self {
        Self { ring: NonZeroU32::new(slots).unwrap_or(NonZeroU32::MIN), ..self }
    }

    /// The share of the experts that `rows` rows reach, under even routing.
    pub(crate) fn share_routed(&self, rows: Rows) -> f64 {
        let missed = 1.0 - f64::from(self.per_row) / f64::from(self.per_layer);
        1.0 - missed.powi(rows.0.try_into().unwrap_or(i32::MAX))
    }

    /// One layer's routing, drawn from `seed`, with `resident` experts in the cache.
    pub(crate) fn demands(&self, rows: Rows, resident: u32, seed: u64) -> Vec<Demand> {
        let (count, share) = (u64::from(self.per_layer), self.share_routed(rows));
        let routed = (share * count as f64).ceil() as u64;
        let busiest = (2 * u64::from(rows.0) * u64::from(self.per_row)).div_ceil(count).max(1);
        let demand = |expert: u64| {
            let is_routed = (expert + seed % count) % count < routed;
            let load = if is_routed { 1 + mix(seed, expert) % busiest } else { 0 };
            Demand { rows: Rows::of(load as usize).min(rows), resident: expert < resident.into() }
        };
        (0..count).map(demand).collect()
    }
}
