//! A lane's own link for copying experts, and the order of each slot's copies and uses.

use std::sync::Arc;

use laneway_device::{Lane, Result};

use super::marks::{Mark, Marks};
use super::turns::Turns;
use crate::handles::{Context, Stream};

/// How many copies can be under way before the host waits: more than two layers' worth, as a rule.
const COPIES: usize = 512;

/// The same for uses.
pub const USES: usize = 64;

/// The marks after a slot's last copy, and after its last use.
#[derive(Clone, Copy, Debug, Default)]
struct History {
    filled: Mark,
    used: Mark,
}

/// Each method takes the stream that the lane computes on.
#[derive(Debug)]
pub struct Link {
    turns: Turns,
    copies: Marks,
    uses: Marks,
    slots: Vec<History>,
}

impl Link {
    pub fn new(context: &Arc<Context>, lane: Lane) -> Result<Self> {
        let reads = lane == Lane::Read;
        Ok(Self {
            turns: Turns::new(context, lane)?,
            copies: Marks::new(context, COPIES, reads)?,
            uses: Marks::new(context, USES, reads)?,
            slots: Vec::new(),
        })
    }

    /// Starts to copy `size` bytes into `slot`, after its last use.
    ///
    /// # Safety
    ///
    /// Both ranges must be allocated, and the host must never write to the first.
    pub unsafe fn fill(
        &mut self,
        compute: &Stream,
        slot: u32,
        [from, to]: [u64; 2],
        size: usize,
    ) -> Result<()> {
        let used = self.history(slot).used;
        if used == self.uses.next() {
            self.uses.set(compute)?;
        }
        self.uses.hold(self.turns.stream(), used)?;
        // SAFETY: by the caller's promise.
        unsafe { self.turns.copy(from, to, size)? };
        self.history(slot).filled = self.copies.set(self.turns.stream())?;
        Ok(())
    }

    /// Makes what is computed from now on wait for the copies into `slots`.
    pub fn await_fills(
        &mut self,
        compute: &Stream,
        slots: impl IntoIterator<Item = u32>,
    ) -> Result<()> {
        let last = slots.into_iter().map(|slot| self.history(slot).filled).max();
        self.copies.hold(compute, last.unwrap_or_default())
    }

    /// Makes later copies into `slots` wait for all that is computed until the next mark.
    pub fn note_use(&mut self, slots: impl IntoIterator<Item = u32>) {
        let next = self.uses.next();
        slots.into_iter().for_each(|slot| self.history(slot).used = next);
    }

    /// A number below [`USES`] that nothing still uses, and that is taken until the next mark.
    pub fn vacate(&self) -> Result<usize> {
        self.uses.vacate()
    }

    /// Ends the uses so far. Otherwise the first copy that needs them does, and so waits for more.
    pub fn mark(&mut self, compute: &Stream) -> Result<()> {
        self.uses.set(compute).map(drop)
    }

    /// Waits for every copy so far.
    pub fn wait(&mut self) -> Result<()> {
        self.copies.wait()
    }

    fn history(&mut self, slot: u32) -> &mut History {
        let slot = slot as usize;
        self.slots.resize(self.slots.len().max(slot + 1), History::default());
        &mut self.slots[slot]
    }
}
