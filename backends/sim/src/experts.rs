//! A model's experts, and how many of them a device holds.

use laneway_core::plan::lending::Lending;
use laneway_core::{Bytes, Stage};

/// The experts of each layer. The device caches some, and uploads the others as steps need them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Experts {
    pub(crate) per_layer: u32,
    pub(crate) per_row: u32,
    pub(crate) size: Bytes,
    pub(crate) resident: u32,
    pub(crate) read_ring: u32,
    pub(crate) decode_ring: u32,
    pub(crate) skew: f64,
}

impl Experts {
    /// Describes a model with `per_layer` experts in each layer, each of `size` bytes, that routes
    /// every row to `per_row` of them. No expert is cached, and each lane has a ring of 16 expert
    /// slots, through which its uncached experts pass.
    pub fn new(per_layer: u32, per_row: u32, size: Bytes) -> Self {
        let per_layer = per_layer.max(1);
        let per_row = per_row.clamp(1, per_layer);
        Self { per_layer, per_row, size, resident: 0, read_ring: 16, decode_ring: 16, skew: 0.0 }
    }

    /// Gives a stage's cache this many expert slots for each of its layers; any slot can hold an
    /// expert of any layer. A stage that declares [`Lending`] has the slots that it declares
    /// instead.
    #[must_use]
    pub fn resident(self, resident: u32) -> Self {
        Self { resident: resident.min(self.per_layer), ..self }
    }

    /// Sets how many expert slots each lane has in its ring for uncached experts. The least is 1.
    #[must_use]
    pub fn ring(self, slots: u32) -> Self {
        Self { read_ring: slots, decode_ring: slots, ..self }
    }

    /// Sets the size of the decode lane's ring of expert slots, and leaves the read lane's as it
    /// is.
    #[must_use]
    pub fn decode_ring(self, slots: u32) -> Self {
        Self { decode_ring: slots, ..self }
    }

    /// Routes rows to experts by Zipf's law with this exponent. At 0 all experts are equally
    /// popular, and the most is 4.
    #[must_use]
    pub fn skew(self, skew: f64) -> Self {
        Self { skew: if skew > 0.0 { skew.min(4.0) } else { 0.0 }, ..self }
    }

    /// The sizes of the expert cache that `stage` has for these experts, and of its loans.
    pub(crate) fn lending(&self, stage: &Stage) -> Lending {
        let without_loans = || Lending::new(self.resident * stage.layers, self.size, Bytes::ZERO);
        stage.lending.unwrap_or_else(without_loans).experts(stage.layers, self.per_layer)
    }
}
