//! How much of a device's expert cache a read may borrow for its buffers.

use crate::setters::setters;
use crate::{Bytes, Rows};

/// An expert cache, and what a read's buffers take from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lending {
    /// The slots in the cache.
    pub slots: u32,
    /// The size of one slot.
    pub slot_size: Bytes,
    /// The buffers that each row of a chunk needs.
    pub per_row: Bytes,
    /// The buffers that a chunk of any height needs.
    pub fixed: Bytes,
    /// The slots that always stay with the experts.
    pub kept: u32,
}

impl Lending {
    /// A cache that keeps at least 128 slots for its experts.
    pub fn new(slots: u32, slot_size: Bytes, per_row: Bytes) -> Self {
        Self { slots, slot_size, per_row, fixed: Bytes::ZERO, kept: 128 }
    }

    setters! { fixed: Bytes, kept: u32 }

    /// The lend cap: the most slots that can be out at once. `kept` stay, and so does a tenth.
    pub fn cap(&self) -> u32 {
        self.slots.saturating_sub(self.kept.max(self.slots.div_ceil(10)))
    }

    /// The slots that a chunk of `rows` borrows.
    pub fn loan(&self, rows: Rows) -> u32 {
        let buffers = self.fixed + Bytes(self.per_row.0.saturating_mul(rows.0.into()));
        buffers.0.div_ceil(self.slot_size.0.max(1)).try_into().unwrap_or(u32::MAX)
    }

    /// The tallest chunk whose loan is within the cap.
    pub fn lendable_rows(&self) -> Rows {
        let lendable = self.slot_size.0.saturating_mul(self.cap().into());
        let Some(for_rows) = lendable.checked_sub(self.fixed.0) else { return Rows::ZERO };
        let rows = for_rows.checked_div(self.per_row.0).and_then(|rows| rows.try_into().ok());
        rows.map_or(Rows::MAX, Rows)
    }
}
