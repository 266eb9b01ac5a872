//! How much of a device's expert cache a read may borrow.
//!
//! Reading (prefilling) a prompt needs large temporary buffers. Instead of reserving device memory
//! for them, Laneway borrows slots of the expert cache. Every slot in this file is an expert slot.

use crate::{Bytes, Rows};

/// The default for `Lending::kept`, the number of expert slots that are never lent.
/// `Lending::experts` lowers it for a model with few experts.
const KEPT: u32 = 128;

/// The size of an expert cache, and of the temporary buffers that a read borrows from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_setters::Setters)]
#[non_exhaustive]
#[setters(generate = false)]
pub struct Lending {
    /// How many expert slots the expert cache has.
    pub slots: u32,
    /// The size of one expert slot.
    pub slot_size: Bytes,
    /// The bytes of buffers that each row of a chunk needs.
    pub per_row: Bytes,
    /// The bytes of buffers that a chunk needs however many rows it has.
    #[setters(generate)]
    pub fixed: Bytes,
    /// How many expert slots are never lent.
    #[setters(generate)]
    pub kept: u32,
    /// How many experts each layer has. With 0, no read goes by layers.
    pub per_layer: u32,
    /// How many experts all of the stage's layers have together.
    pub experts: u32,
}

impl Lending {
    /// A cache of `slots` slots, of which at least 128 are never lent.
    pub fn new(slots: u32, slot_size: Bytes, per_row: Bytes) -> Self {
        Self { slots, slot_size, per_row, fixed: Bytes::ZERO, kept: KEPT, per_layer: 0, experts: 0 }
    }

    /// Declares the experts that the cache is for, so that a read can go by layers. Also lowers
    /// `kept`, the number of expert slots that are never lent, to a sixteenth of the number of
    /// experts, if that is less.
    #[must_use]
    pub fn experts(self, layers: u32, per_layer: u32) -> Self {
        let experts = layers.saturating_mul(per_layer);
        Self { per_layer, experts, kept: self.kept.min(experts.div_ceil(16)), ..self }
    }

    /// The lend cap: the most slots that can be lent at once. At least `kept` slots stay with the
    /// experts, and at least a tenth of all.
    pub fn cap(&self) -> u32 {
        self.slots.saturating_sub(self.kept.max(self.slots.div_ceil(10)))
    }

    /// How many expert slots a chunk of `rows` borrows.
    pub fn loan(&self, rows: Rows) -> u32 {
        let buffers = self.fixed + Bytes(self.per_row.0.saturating_mul(rows.0.into()));
        buffers.0.div_ceil(self.slot_size.0.max(1)).try_into().unwrap_or(u32::MAX)
    }

    /// The tallest chunk whose loan is within the cap.
    pub fn lendable_rows(&self) -> Rows {
        self.rows_within(self.cap())
    }

    /// How many staging slots a read by layers borrows, to hold the experts that the cache lacks
    /// for two layers. The cache may hold none of a layer's experts, so there is a slot for every
    /// expert of both layers.
    pub fn staging_slots(&self) -> u32 {
        self.per_layer.saturating_mul(2)
    }

    /// How many experts the cache can't hold while `lent` of its slots are lent.
    pub fn absent(&self, lent: u32) -> u32 {
        self.experts.saturating_sub(self.slots.saturating_sub(lent))
    }

    /// All the slots that a read by layers borrows, if its tallest slice has `rows` rows.
    pub(crate) fn loan_with_staging(&self, rows: Rows) -> u32 {
        self.loan(rows).saturating_add(self.staging_slots())
    }

    /// The most rows that a slice of a read by layers can have, if its buffers and the staging area
    /// together must fit within the lend cap.
    pub(crate) fn rows_beside_staging(&self) -> Rows {
        self.cap()
            .checked_sub(self.staging_slots())
            .map_or(Rows::ZERO, |slots| self.rows_within(slots))
    }

    fn rows_within(&self, slots: u32) -> Rows {
        let lendable = self.slot_size.0.saturating_mul(slots.into());
        let Some(for_rows) = lendable.checked_sub(self.fixed.0) else { return Rows::ZERO };
        let rows = for_rows.checked_div(self.per_row.0).and_then(|rows| rows.try_into().ok());
        rows.map_or(Rows::MAX, Rows)
    }
}
