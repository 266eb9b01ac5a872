//! Uploads experts into expert slots while the lane computes, and keeps each slot's uploads and
//! uses in order.

use std::sync::Arc;

use laneway_device::{Lane, Result};

use super::interleaver::CopyInterleaver;
use super::marks::{Mark, Marks};
use crate::handles::{Context, GpuStream};

/// How many uploads of experts can be under way before the host must wait. That is usually more
/// than two layers' experts.
const COPIES: usize = 512;

/// How many batches of work that read expert slots can be under way before the host must wait. Each
/// batch ends with a mark: a numbered point in the GPU stream that uploads can wait for.
pub const USES: usize = 64;

/// The points in the GPU streams just after an expert slot's latest upload and just after its
/// latest use.
#[derive(Clone, Copy, Debug, Default)]
struct History {
    filled: Mark,
    used: Mark,
}

/// One lane's uploads. A method's `compute` argument is the GPU stream that the lane computes on.
#[derive(Debug)]
pub struct Link {
    interleaver: CopyInterleaver,
    copies: Marks,
    uses: Marks,
    slots: Vec<History>,
}

impl Link {
    pub fn new(context: &Arc<Context>, lane: Lane) -> Result<Self> {
        let reads = lane == Lane::Read;
        Ok(Self {
            interleaver: CopyInterleaver::new(context, lane)?,
            copies: Marks::new(context, COPIES, reads)?,
            uses: Marks::new(context, USES, reads)?,
            slots: Vec::new(),
        })
    }

    /// Starts to copy `size` bytes into the expert slot `slot`, once that slot's latest use is
    /// done.
    ///
    /// # Safety
    ///
    /// The `size` bytes at `from` and at `to` must be allocated, and the host must never write to
    /// the source.
    pub unsafe fn fill(
        &mut self,
        compute: &GpuStream,
        slot: u32,
        [from, to]: [u64; 2],
        size: usize,
    ) -> Result<()> {
        let used = self.history(slot).used;
        if used == self.uses.next() {
            self.uses.set(compute)?;
        }
        self.uses.hold(self.interleaver.stream(), used)?;
        // SAFETY: by the caller's promise.
        unsafe { self.interleaver.copy(from, to, size)? };
        self.history(slot).filled = self.copies.set(self.interleaver.stream())?;
        Ok(())
    }

    /// Makes all later work on `compute` wait for the uploads into `slots`.
    pub fn await_fills(
        &mut self,
        compute: &GpuStream,
        slots: impl IntoIterator<Item = u32>,
    ) -> Result<()> {
        let last = slots.into_iter().map(|slot| self.history(slot).filled).max();
        self.copies.hold(compute, last.unwrap_or_default())
    }

    /// Records that the work up to the next mark (a point in the GPU stream) reads the expert slots
    /// `slots`, so that later uploads into them wait for that mark.
    pub fn note_use(&mut self, slots: impl IntoIterator<Item = u32>) {
        let next = self.uses.next();
        slots.into_iter().for_each(|slot| self.history(slot).used = next);
    }

    /// Returns an index below [`USES`] that no unfinished work is using, and waits for one if need
    /// be. The work up to the next `Mark` on the computing GPU stream owns any scratch memory that
    /// the caller keeps under that index.
    pub fn vacate(&self) -> Result<usize> {
        self.uses.vacate()
    }

    /// Sets a mark, a point in `compute` that uploads can wait for, after the uses of expert slots
    /// so far. Without this call, the first upload that needs one of those slots sets the mark, and
    /// so also waits for whatever was launched in between.
    pub fn mark(&mut self, compute: &GpuStream) -> Result<()> {
        self.uses.set(compute).map(drop)
    }

    /// Waits for every upload so far.
    pub fn wait(&mut self) -> Result<()> {
        self.copies.wait()
    }

    fn history(&mut self, slot: u32) -> &mut History {
        let slot = slot as usize;
        self.slots.resize(self.slots.len().max(slot + 1), History::default());
        &mut self.slots[slot]
    }
}
