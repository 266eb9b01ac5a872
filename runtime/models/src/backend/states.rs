//! How many recurrent states a back end has: one for each slot if the memory allows, and more for
//! snapshots.

use laneway_core::Bytes;

use super::Limits;
use super::pool::Space;

/// A back end has at least this many states by default. A card's memory for them is set aside
/// before its expert cache is sized.
pub(super) const LEAST_STATES: u32 = 4;

/// The most snapshots for each slot, by default.
const SNAPSHOTS_PER_SLOT: u64 = 4;

const MOST_SNAPSHOTS: u64 = 1 << 16;

/// What the limits ask of the states.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wishes {
    slots: u64,
    /// Whether the user chose the number of slots. Their states may then take more of the memory.
    chose_slots: bool,
    /// How many snapshots the user gave memory for.
    snapshots: Option<u64>,
    /// The size of one state over all stages.
    whole: Bytes,
}

impl Wishes {
    pub(super) fn new(limits: &Limits, slots: u32, whole: Bytes) -> Self {
        let snapshots = limits.snapshot_memory.map(|it| (it.0 / whole.0).min(MOST_SNAPSHOTS));
        Self { slots: slots.into(), chose_slots: limits.slots.is_some(), snapshots, whole }
    }

    /// How many states a stage can have in `space`, if its part of each takes `size`. If the
    /// snapshots that were asked for don't fit, fails with the most memory that they could have.
    pub(super) fn states(self, space: Space, size: Bytes) -> Result<u32, Bytes> {
        // Memory that an expert cache would otherwise have is dearer, so states get less of it.
        let (room, for_slots, for_snapshots) = match space {
            Space::Host(left) | Space::Card(left) => (left, 2, 8),
            Space::Shared { free, least } => (free - least, 8, 16),
        };
        let fitting = room.0.checked_div(size.0).unwrap_or(u64::MAX);
        // A quarter of the room is always left for the KV pool.
        let most = fitting - fitting.div_ceil(4);
        let running = if self.chose_slots { most } else { fitting / for_slots };
        let running = running.clamp(1, self.slots);
        let spare = most.saturating_sub(running);
        let states = match self.snapshots {
            Some(asked) if asked > spare => return Err(Bytes(spare * self.whole.0)),
            Some(asked) => running + asked,
            None => {
                let usual = (fitting / for_snapshots).min(SNAPSHOTS_PER_SLOT * self.slots);
                (running + usual.min(spare)).max(most.min(LEAST_STATES.into()))
            }
        };
        Ok(states as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size of a state of Qwen3.5-35B-A3B.
    const STATE: Bytes = Bytes(30 * 4 * (32 * 128 * 128 + 3 * 8192));

    fn states(limits: Limits, space: Space) -> Result<u32, Bytes> {
        Wishes::new(&limits, limits.slots.unwrap_or(64), STATE).states(space, STATE)
    }

    #[test]
    fn slots_come_first_and_an_expert_cache_keeps_most_of_a_card() {
        let (default, gib) = (Limits::default(), |count: u64| Bytes(count << 30));
        let cards = [0, 1, 11, 60, 500].map(|free| states(default, Space::Card(gib(free))));
        assert_eq!(cards, [1, 10, 64 + 22, 64 + 122, 64 + 256].map(Ok));
        let shared = |free| Space::Shared { free: gib(free), least: Bytes::ZERO };
        assert_eq!([1, 17].map(|free| states(default, shared(free))), [Ok(4), Ok(34 + 17)]);
        assert_eq!(states(default.slots(64), shared(17)), Ok(64 + 17));
    }

    #[test]
    fn snapshots_get_the_memory_that_was_asked_for_or_are_refused() {
        let with =
            |size| states(Limits::default().snapshot_memory(size), Space::Card(Bytes(11 << 30)));
        assert_eq!([0, 1 << 30].map(Bytes).map(with), [Ok(64), Ok(64 + 16)]);
        let most = with(Bytes::MAX).unwrap_err();
        assert_eq!(with(most), Ok(134));
    }
}
