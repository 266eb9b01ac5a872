//! A model's experts, and how many of them a device holds.

use std::num::NonZeroU32;

use laneway_core::Bytes;

/// The experts of each layer. Those that aren't resident stream through a ring as steps need them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Experts {
    pub(crate) per_layer: u32,
    pub(crate) per_row: u32,
    pub(crate) size: Bytes,
    pub(crate) resident: u32,
    pub(crate) ring: NonZeroU32,
    pub(crate) skew: f64,
}

impl Experts {
    /// Layers of `per_layer` experts of `size` each, of which a row goes to `per_row`. None is
    /// resident, and the ring has 16 slots.
    pub fn new(per_layer: u32, per_row: u32, size: Bytes) -> Self {
        let per_layer = per_layer.max(1);
        let per_row = per_row.clamp(1, per_layer);
        Self { per_layer, per_row, size, resident: 0, ring: NonZeroU32::MIN, skew: 0.0 }.ring(16)
    }

    /// Sets how many slots the cache has for each layer. It shares them out as it sees fit.
    #[must_use]
    pub fn resident(self, resident: u32) -> Self {
        Self { resident: resident.min(self.per_layer), ..self }
    }

    /// Sets how many slots the ring has. The least is 1.
    #[must_use]
    pub fn ring(self, slots: u32) -> Self {
        Self { ring: NonZeroU32::new(slots).unwrap_or(NonZeroU32::MIN), ..self }
    }

    /// Has rows choose experts by Zipf's law with this exponent, from 0 for evenly up to 4.
    #[must_use]
    pub fn skew(self, skew: f64) -> Self {
        Self { skew: if skew > 0.0 { skew.min(4.0) } else { 0.0 }, ..self }
    }
}
