//! How the expert slots of a slab are divided. The slab is the one allocation on a device that
//! holds all of a stage's expert slots.

use std::ops::Range;

use laneway_core::Lane;
use laneway_core::plan::lending::Lending;

/// The layout of an expert cache's slots: first those that cache experts or are lent, then an
/// expert ring for each lane. An expert that a step needs but that isn't worth caching is uploaded
/// into its lane's ring, a few slots that are reused in rotation.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The expert slots that cache experts, and how many of them a read may borrow.
    pub lending: Lending,
    read_ring: u32,
    decode_ring: u32,
}

impl Layout {
    /// The cache that `lending` describes, followed by the two lanes' expert rings, of at least one
    /// expert slot each.
    pub fn new(lending: Lending, read_ring: u32, decode_ring: u32) -> Self {
        Self { lending, read_ring: read_ring.max(1), decode_ring: decode_ring.max(1) }
    }

    /// The expert slots of `lane`'s expert ring.
    pub fn ring(&self, lane: Lane) -> Range<u32> {
        let read_end = self.lending.slots.saturating_add(self.read_ring);
        match lane {
            Lane::Read => self.lending.slots..read_end,
            Lane::Decode => read_end..read_end.saturating_add(self.decode_ring),
        }
    }

    /// The number of expert slots in all: the cache's and both expert rings'.
    pub fn slots(&self) -> u32 {
        self.ring(Lane::Decode).end
    }

    /// All the layers that have experts.
    pub(crate) fn layers(&self) -> Range<u32> {
        0..self.lending.experts / self.lending.per_layer.max(1)
    }
}
