//! What the host and the GPU tell each other when there is an expert cache. The GPU sends a tally:
//! how many routes each expert has. The host sends a window: which experts to run now, from which
//! slots.

use std::sync::Arc;

use laneway_device::slots::Placed;
use laneway_device::{ExpertShape, Result, check};
use laneway_kernels::OpenWindowArgs;

use super::launcher::Launcher;
use super::link::USES;
use super::product::Lists;
use super::routes::{Routes, Window};
use crate::handles::{Buffer, Context, HostArray};
use crate::{Slab, Stored};

/// Marks an expert that is outside the current window, in the table that gives each expert's slot.
/// The kernel reads it as -1.
const OUTSIDE: u32 = u32::MAX;

/// Whether the counts of the latest routes have been requested, and whether they have reached the
/// host.
#[derive(Clone, Copy, Debug)]
enum TallyState {
    Unasked,
    Sent { layer: usize },
    Known { layer: usize },
}

#[derive(Debug)]
pub struct Windows {
    layers: usize,
    experts: usize,
    /// For each layer, how many routes each expert had.
    tallies: HostArray<u32>,
    latest: TallyState,
    /// A table of each expert's slot, for each of the latest windows. A kernel reads the table
    /// straight from pinned memory, because a copy could be stuck behind the uploads of experts.
    tables: HostArray<u32>,
    /// What the matmul kernel is told about the current window: each expert's count of routes
    /// (`counts`), and its expert slot (`slots`).
    counts: Buffer,
    slots: Buffer,
}

impl Windows {
    pub fn new(context: &Arc<Context>, layers: usize, shape: ExpertShape) -> Result<Self> {
        const PURPOSE: &str = "windows of experts";
        let experts = shape.count;
        Ok(Self {
            layers,
            experts,
            tallies: HostArray::zeroed(context, PURPOSE, layers.saturating_mul(experts))?,
            latest: TallyState::Unasked,
            tables: HostArray::zeroed(context, PURPOSE, USES * experts)?,
            counts: Buffer::zeroed(context, PURPOSE, &[experts, 4])?,
            slots: Buffer::zeroed(context, PURPOSE, &[experts, 4])?,
        })
    }

    /// Marks the latest tally (each expert's count of routes) as stale, because the rows are being
    /// routed again.
    pub fn forget(&mut self) {
        self.latest = TallyState::Unasked;
    }

    /// Starts to copy the counts of `routes` to the host, as the tally of `layer`.
    pub fn tally(&mut self, launcher: &Launcher, routes: &Routes, layer: usize) -> Result<()> {
        check::index("layer", layer, self.layers)?;
        let size = 4 * self.experts;
        let to = self.tallies.address() + (layer * size) as u64;
        self.latest = TallyState::Unasked;
        // SAFETY: both ends have a word for each expert, and the host reads only after a wait.
        unsafe { launcher.stream().copy(routes.counts.address(), to, size)? };
        self.latest = TallyState::Sent { layer };
        Ok(())
    }

    /// Waits for the GPU, and returns the tally of every layer: how many routes each of its experts
    /// has.
    pub fn tallies(&mut self, launcher: &Launcher) -> Result<&[u32]> {
        launcher.wait()?;
        if let TallyState::Sent { layer } = self.latest {
            self.latest = TallyState::Known { layer };
        }
        // SAFETY: the copies are done, and no other can start while this is borrowed.
        Ok(unsafe { &*self.tallies.items() })
    }

    /// How many routes each expert has in the latest routing, or `None` if the host hasn't waited
    /// for the GPU to send those counts.
    pub fn known(&self) -> Option<&[u32]> {
        let TallyState::Known { layer } = self.latest else { return None };
        // SAFETY: no copy to `tallies` has started since the host waited for this tally, and none
        // can start while `self` is borrowed.
        Some(unsafe { &(&*self.tallies.items())[layer * self.experts..][..self.experts] })
    }

    /// Limits the next matmuls to the `placed` experts, and tells them those experts' slots.
    ///
    /// # Safety
    ///
    /// `table` must be below [`USES`]. The GPU must be done with the table of that number, and the
    /// caller must not reuse it until this window's work is done.
    #[expect(clippy::too_many_arguments, reason = "a window is made of all of them")]
    pub unsafe fn open<'a>(
        &'a mut self,
        launcher: &Launcher,
        routes: &'a Routes,
        rows: usize,
        table: usize,
        placed: &'a [Placed],
        slab: &'a Slab,
        stored: &Stored,
    ) -> Result<Window<'a>> {
        let (experts, at) = (self.experts, table * self.experts);
        // SAFETY: by the caller's promise.
        let table = unsafe {
            std::slice::from_raw_parts_mut(self.tables.items().cast::<u32>().add(at), experts)
        };
        table.fill(OUTSIDE);
        placed.iter().for_each(|it| table[it.expert as usize] = it.slot);

        let (active, work) = match self.known() {
            Some(counts) => {
                let counts = placed.iter().map(|it| counts[it.expert as usize] as usize);
                (counts.clone().filter(|&count| count > 0).count().max(1), counts.sum())
            }
            None => (placed.len().max(1), rows * placed.len().min(routes.shape.per_row)),
        };
        let arguments = OpenWindowArgs {
            table: self.tables.address() + 4 * at as u64,
            all_counts: routes.counts.address(),
            experts: experts as i32,
            counts: self.counts.address(),
            slots: self.slots.address(),
        };
        // SAFETY: all four buffers have a word for each expert.
        unsafe { launcher.launch(1, arguments)? };
        let lists = Lists {
            counts: self.counts.address(),
            slots: self.slots.address(),
            active,
            routes: work,
            ..routes.lists(rows, slab.stride)
        };
        Ok(Window { slab: &slab.buffer, layout: stored.layout, lists, placed: Some(placed) })
    }
}
