//! What host and GPU tell each other about experts: how many rows each has, and which to run now.

use std::sync::Arc;

use laneway_device::slots::Placed;
use laneway_device::{ExpertShape, Result, check};
use laneway_kernels::Kernel;

use super::launcher::{Launcher, arguments};
use super::link::USES;
use super::product::Lists;
use super::routes::{Routes, Window};
use crate::handles::{Buffer, Context, HostWords};
use crate::{Slab, Stored};

/// The slot of an expert that is outside the window. The kernel reads it as -1.
const OUTSIDE: u32 = u32::MAX;

/// How far the counts of the latest routes have come on their way to the host.
#[derive(Clone, Copy, Debug)]
enum Tally {
    Unasked,
    Sent { layer: usize },
    Known { layer: usize },
}

#[derive(Debug)]
pub struct Windows {
    layers: usize,
    experts: usize,
    /// For each layer, how many routes each expert had.
    tallies: HostWords,
    latest: Tally,
    /// For each of the last windows, each expert's slot. A kernel reads them where they are: a copy
    /// could have to wait its turn behind the experts.
    tables: HostWords,
    /// The open window, as a matmul takes it.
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
            tallies: HostWords::zeroed(context, PURPOSE, layers.saturating_mul(experts))?,
            latest: Tally::Unasked,
            tables: HostWords::zeroed(context, PURPOSE, USES * experts)?,
            counts: Buffer::zeroed(context, PURPOSE, &[experts, 4])?,
            slots: Buffer::zeroed(context, PURPOSE, &[experts, 4])?,
        })
    }

    /// Notes that rows are being routed anew.
    pub fn forget(&mut self) {
        self.latest = Tally::Unasked;
    }

    /// Starts to copy the counts of `routes` to the host, as those of `layer`.
    pub fn tally(&mut self, launcher: &Launcher, routes: &Routes, layer: usize) -> Result<()> {
        check::index("layer", layer, self.layers)?;
        let size = 4 * self.experts;
        let to = self.tallies.address() + (layer * size) as u64;
        self.latest = Tally::Unasked;
        // SAFETY: both have a word for each expert, and the host looks only after a wait.
        unsafe { launcher.stream().copy(routes.counts.address(), to, size)? };
        self.latest = Tally::Sent { layer };
        Ok(())
    }

    /// Waits for the counts of every layer.
    pub fn tallies(&mut self, launcher: &Launcher) -> Result<&[u32]> {
        launcher.wait()?;
        if let Tally::Sent { layer } = self.latest {
            self.latest = Tally::Known { layer };
        }
        // SAFETY: the copies are done, and no other can start while this is borrowed.
        Ok(unsafe { &*self.tallies.words() })
    }

    /// How many of the latest routes each expert has, if the host has waited to learn that.
    pub fn known(&self) -> Option<&[u32]> {
        let Tally::Known { layer } = self.latest else { return None };
        // SAFETY: no copy has started since the wait, and none can while this is borrowed.
        Some(unsafe { &(&*self.tallies.words())[layer * self.experts..][..self.experts] })
    }

    /// Hides from the next matmuls every expert but those `placed`, and shows them their slots.
    ///
    /// # Safety
    ///
    /// The GPU must be done with table number `place`, which is below [`USES`], and the caller must
    /// leave it alone until this work is done.
    #[expect(clippy::too_many_arguments, reason = "a window is made of all of them")]
    pub unsafe fn open<'a>(
        &'a mut self,
        launcher: &Launcher,
        routes: &'a Routes,
        rows: usize,
        place: usize,
        placed: &'a [Placed],
        slab: &'a Slab,
        stored: &Stored,
    ) -> Result<Window<'a>> {
        let (experts, at) = (self.experts, place * self.experts);
        // SAFETY: by the caller's promise.
        let table = unsafe {
            std::slice::from_raw_parts_mut(self.tables.words().cast::<u32>().add(at), experts)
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
        let table = self.tables.address() + 4 * at as u64;
        let arguments = arguments![table, &routes.counts, experts, &self.counts, &self.slots];
        // SAFETY: all four have a word for each expert.
        unsafe { launcher.launch(Kernel::OpenWindow, 1, arguments)? };
        let lists = Lists {
            counts: &self.counts,
            slots: Some(&self.slots),
            active,
            routes: work,
            ..routes.lists(rows, slab.stride)
        };
        Ok(Window { slab: &slab.buffer, layout: stored.layout, lists, placed: Some(placed) })
    }
}
