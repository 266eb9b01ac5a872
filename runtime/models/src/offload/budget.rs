//! Works out how many expert slots a cache gets from its memory, and how many go to its rings: the
//! few slots of each lane that uncached experts pass through.

use std::ops::Range;

use laneway_core::plan::lending::Lending;
use laneway_core::{Bytes, Rows};
use laneway_device::slots::{ExpertSource, RowRoom};
use laneway_device::{Dtype, ExpertShape, Info};
use laneway_offload::Layout;

use crate::error::{ModelError, Result};
use crate::{Checkpoint, Limits};

/// The memory that a cache of the default size leaves free, for upload rings and for the driver.
const SPARE: Bytes = Bytes(512 << 20);

/// The read lane's expert ring takes one in this many of the cache's expert slots. The ring must be
/// large enough to keep the link busy while a layer's attention runs.
const READ_RING_SHARE: u32 = 16;

/// The decode lane's ring takes one expert slot in this many, up to [`DECODE_RING`].
const DECODE_RING_SHARE: u32 = 64;
const DECODE_RING: u32 = 16;

/// The sizes of a stage's experts on its device.
#[derive(Clone, Debug)]
pub(crate) struct Budget {
    pub(crate) per_layer: u32,
    /// The size of each layer's largest expert.
    pub(crate) sizes: Vec<Bytes>,
    /// The size of an expert slot, which holds the largest expert of any layer.
    pub(crate) slot_size: Bytes,
    row_room: RowRoom,
    pub(crate) link_rate: f64,
    /// The memory for the cache. With `None`, the cache takes whatever is free when it is made.
    pub(crate) memory: Option<Bytes>,
}

impl Budget {
    /// Works out how much memory the experts of the checkpoint's `layers` take on a device.
    /// `slot_size` gives the size there of an expert whose matrices have the given types.
    pub(crate) fn new(
        checkpoint: &Checkpoint,
        layers: &Range<usize>,
        shape: ExpertShape,
        slot_size: impl Fn([Dtype; 3]) -> Bytes,
        row_room: RowRoom,
        link_rate: f64,
    ) -> Result<Self> {
        let largest = |tensors| {
            let experts = checkpoint.experts(tensors)?;
            let size = |expert| slot_size(experts.dtypes(expert));
            Ok((0..shape.count).map(size).fold(Bytes(1), Bytes::max))
        };
        let sizes = checkpoint.manifest.experts_in(layers).map(largest);
        let sizes = sizes.collect::<Result<Vec<_>>>()?;
        Ok(Self {
            per_layer: shape.count as u32,
            slot_size: sizes.iter().copied().fold(Bytes(1), Bytes::max),
            sizes,
            row_room,
            link_rate,
            memory: None,
        })
    }

    /// Applies `size` to each expert's size on the device, and sums the results.
    pub(crate) fn total(&self, size: impl Fn(Bytes) -> Bytes) -> Bytes {
        let layer = |&expert| Bytes(size(expert).0.saturating_mul(self.per_layer.into()));
        self.sizes.iter().map(layer).sum()
    }

    /// The size of the smallest cache that can lend a read the buffers for one row.
    pub(crate) fn least(&self) -> Bytes {
        self.size_of(self.fewest(|lending| lending.lendable_rows() > Rows::ZERO))
    }

    /// The layout and the size of the cache that `limits` ask for, or else of the largest that fits
    /// the memory that is free in `info`. Its steps have up to `max_rows`.
    pub(crate) fn fit(
        &self,
        info: &Info,
        limits: &Limits,
        max_rows: Rows,
    ) -> Result<(Layout, Bytes)> {
        let (least, most) = (self.least(), info.free_memory.unwrap_or(Bytes::MAX));
        let given = limits.expert_memory.or(self.memory).unwrap_or((most - SPARE).max(least));
        let (mut layout, taken) = (self.divide(given, max_rows), self.taken(given, max_rows));
        if given < least || taken > most {
            let given = if given == Bytes::MAX { taken } else { given };
            return Err(ModelError::ExpertMemory { given, least, most, device: info.name.clone() });
        }
        let lending = &mut layout.lending;
        if let Some(rows) = limits.lendable_rows {
            lending.kept = lending.kept.max(lending.slots.saturating_sub(lending.loan(rows)));
        }
        Ok((layout, taken))
    }

    /// Divides `memory` into expert slots. It uses no more memory than is useful: enough to keep
    /// every expert cached even while a read step of `max_rows` has its largest loan.
    fn divide(&self, memory: Bytes, max_rows: Rows) -> Layout {
        let useful = self.fewest(|lending| {
            let loan = lending.loan(max_rows).saturating_add(lending.staging_slots());
            loan <= lending.cap() && lending.absent(loan) == 0
        });
        self.layout((memory.0 / self.slot_size.0).min(useful.into()) as u32)
    }

    /// How much of `memory` [`divide`](Self::divide) uses.
    pub(crate) fn taken(&self, memory: Bytes, max_rows: Rows) -> Bytes {
        self.size_of(self.divide(memory, max_rows).slots())
    }

    fn size_of(&self, slots: u32) -> Bytes {
        Bytes(self.slot_size.0.saturating_mul(slots.into()))
    }

    fn layout(&self, slots: u32) -> Layout {
        let read = (slots / READ_RING_SHARE).min(self.per_layer).max(1);
        let decode = (slots / DECODE_RING_SHARE).clamp(1, DECODE_RING);
        let RowRoom { per_row, fixed } = self.row_room;
        let lending = Lending::new(slots.saturating_sub(read + decode), self.slot_size, per_row)
            .fixed(fixed)
            .experts(self.sizes.len() as u32, self.per_layer);
        Layout::new(lending, read, decode)
    }

    /// The least total number of expert slots, rings included, at which `enough` holds for the
    /// cache and goes on holding for every larger number.
    fn fewest(&self, enough: impl Fn(&Lending) -> bool) -> u32 {
        // Adding one expert slot to the total can grow both lanes' expert rings at once, which
        // leaves the cache one slot smaller. So a total suffices only if the next larger total does
        // too.
        let suffices =
            |slots: u32| [slots, slots + 1].iter().all(|&it| enough(&self.layout(it).lending));
        let (mut few, mut many) = (0, u32::MAX - 1);
        while many - few > 1 {
            let middle = few.midpoint(many);
            if suffices(middle) { many = middle } else { few = middle }
        }
        many
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_memory_from_the_least_up_lends_a_row_and_is_not_exceeded() {
        for (layers, per_layer, per_row) in [(1, 1, 5000), (2, 8, 300), (24, 32, 20), (48, 128, 9)]
        {
            let (slot_size, memory) = (Bytes(1000), None);
            let row_room = RowRoom { per_row: Bytes(per_row), fixed: Bytes(64) };
            let sizes = vec![slot_size; layers];
            let budget = Budget { per_layer, sizes, slot_size, row_room, link_rate: 1.0, memory };
            let least = budget.least().0;
            for memory in (least..least + 500_000).step_by(999).map(Bytes) {
                let layout = budget.divide(memory, Rows(64));
                assert!(layout.lending.lendable_rows() >= Rows(1), "{layout:?}");
                assert!(budget.size_of(layout.slots()) <= memory, "{layout:?}");
            }
            let all = budget.divide(Bytes::MAX, Rows(64)).lending;
            assert_eq!(all.absent(all.loan(Rows(64)) + all.staging_slots()), 0);
            assert!(all.slots <= 2 * (all.experts + all.loan(Rows(64)) + all.staging_slots()));
        }
    }
}
