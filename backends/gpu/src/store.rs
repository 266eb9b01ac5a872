//! The memory of an expert cache: all experts in pinned host memory, and a slab of slots on the
//! GPU.

use std::num::NonZero;
use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread;

use laneway_device::host::{HostExperts, Projection, Runs};
use laneway_device::slots::ExpertSource;
use laneway_device::{Bytes, Result, check};
use parking_lot::Mutex;

use crate::handles::{Buffer, Context, PinnedMapping};
use crate::layout::ExpertLayout;
use crate::require;

/// One layer's experts in pinned host memory, each laid out as in an expert slot.
#[derive(Debug)]
pub struct Stored {
    pub(crate) count: usize,
    pub(crate) layout: ExpertLayout,
    memory: PinnedMapping,
}

impl Stored {
    /// Reads and packs the experts on every core.
    pub(crate) fn new(context: &Arc<Context>, source: &dyn ExpertSource) -> Result<Self> {
        let count = source.count();
        require!(count > 0, "a layer has no experts");
        let mut buffer = Vec::new();
        let first = source.read(0, &mut buffer)?;
        let layout = ExpertLayout::of(&[first])?;
        let size = count.saturating_mul(layout.size());
        let memory =
            PinnedMapping::new(context, "experts in pinned host memory", size, |memory| {
                let slots = Mutex::new(memory.chunks_mut(layout.size()).enumerate());
                let next = || slots.lock().next();
                on_every_core(count, || {
                    let mut buffer = Vec::new();
                    while let Some((index, slot)) = next() {
                        let expert = source.read(index, &mut buffer)?;
                        let alike = ExpertLayout::of(&[first, expert])? == layout;
                        require!(
                            alike,
                            "expert {index} is not stored as the first of its layer is"
                        );
                        layout.pack(expert, slot);
                    }
                    Ok(())
                })
            })?;
        Ok(Self { count, layout, memory })
    }

    /// The address of `expert`, for copies that run in `context`.
    pub(crate) fn address(&self, context: &Context, expert: u32) -> Result<u64> {
        check::index("expert", expert as usize, self.count)?;
        Ok(self.memory.address_in(context)? + u64::from(expert) * self.layout.size() as u64)
    }
}

impl HostExperts for Stored {
    fn size(&self) -> (usize, usize) {
        (self.layout.inner, self.layout.width)
    }

    fn row(&self, expert: u32, projection: Projection, row: usize) -> Runs<'_> {
        self.layout.row(
            &self.memory.bytes()[expert as usize * self.layout.size()..],
            projection,
            row,
        )
    }
}

/// Runs `work` on this thread and on others: one thread for each core, but at most `most`.
fn on_every_core(most: usize, work: impl Fn() -> Result<()> + Sync) -> Result<()> {
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(most);
    thread::scope(|scope| {
        // If a thread can't be started, the other threads do its share.
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, &work).ok();
        let others: Vec<_> = (1..threads).filter_map(spawn).collect();
        work()?;
        others.into_iter().try_for_each(|it| it.join().unwrap_or_else(|why| resume_unwind(why)))
    })
}

/// The slots of an expert cache, in one allocation.
#[derive(Debug)]
pub struct Slab {
    pub(crate) buffer: Buffer,
    pub(crate) slots: usize,
    /// The bytes from one expert slot to the next.
    pub(crate) stride: usize,
}

impl Slab {
    pub(crate) fn new(context: &Arc<Context>, slots: u32, slot_size: Bytes) -> Result<Self> {
        let (slots, stride) = (slots as usize, slot_size.get());
        let aligned = stride > 0 && stride.is_multiple_of(Buffer::ALIGNMENT);
        require!(aligned, "{slot_size} is not the size of a GPU's slots");
        let buffer = Buffer::zeroed(context, "the expert cache", &[slots, stride])?;
        Ok(Self { buffer, slots, stride })
    }

    /// The memory of some expert slots. Fails if `context` is another GPU's.
    pub(crate) fn slice(&self, context: &Context, slots: Range<usize>) -> Result<Buffer> {
        let within = slots.start <= slots.end && slots.end <= self.slots;
        require!(within, "slots {slots:?} are not among the slab's {}", self.slots);
        self.buffer.address_in(context)?;
        self.buffer.slice(slots.start * self.stride, &[slots.len(), self.stride])
    }

    /// The address of an expert slot. Fails unless it can hold `size` bytes.
    pub(crate) fn address(&self, context: &Context, slot: u32, size: usize) -> Result<u64> {
        check::index("slot", slot as usize, self.slots)?;
        require!(size <= self.stride, "{size} bytes don't fit a slot of {}", self.stride);
        Ok(self.buffer.address_in(context)? + u64::from(slot) * self.stride as u64)
    }
}
