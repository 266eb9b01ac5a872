//! The GPU as a [`SlotDevice`]: an expert cache's allocations, and the speed of uploads over PCIe.

use std::sync::Arc;
use std::time::Instant;

use laneway_device::slots::{ExpertSource, RowRoom, SlotDevice};
use laneway_device::{Bytes, Dtype, ExpertShape, Lane, Program, Result, Workspace};

use crate::driver::StreamKind;
use crate::handles::{Buffer, Context, GpuStream, PinnedMapping};
use crate::layout::ExpertLayout;
use crate::{Driver, Gpu, GpuQueue, Slab, Stored, queue};

/// The speed of PCIe 3.0 x16 in bytes a second, which is assumed if measuring fails.
const SLOW_LINK: f64 = 12e9;

impl<D: Driver> SlotDevice<Self> for Gpu<D> {
    fn slot_size(&self, shape: ExpertShape, dtypes: [Dtype; 3]) -> Bytes {
        Bytes::of(ExpertLayout::new(shape.inner, shape.width, dtypes).size())
    }

    fn link_rate(&self) -> f64 {
        *self.link_rate.get_or_init(|| measure_link(&self.context).unwrap_or(SLOW_LINK))
    }

    fn runs_on_host(&self) -> bool {
        self.setup.cores.is_some()
    }

    fn row_room(&self, program: &Program) -> RowRoom {
        queue::row_room(program)
    }

    fn store(&self, _: ExpertShape, source: Arc<dyn ExpertSource>) -> Result<Stored> {
        let stored = Stored::new(&self.context, &*source)?;
        self.setup.quantised.ready(&self.context, &stored.layout.ranges()).map(|()| stored)
    }

    fn slab(&self, slots: u32, slot_size: Bytes) -> Result<Slab> {
        Slab::new(&self.context, slots, slot_size)
    }

    fn slot_queue(&self, lane: Lane, program: &Program, workspace: &Workspace) -> Result<GpuQueue> {
        self.open_queue(lane, program, workspace, true)
    }
}

/// Measures large copies from pinned memory, in bytes a second. It takes the best of a few short
/// rounds.
fn measure_link(context: &Arc<Context>) -> Result<f64> {
    const PURPOSE: &str = "measuring the link";
    const SIZE: usize = 16 << 20;
    const COPIES: usize = 4;
    const ROUNDS: usize = 4;
    let from = PinnedMapping::new(context, PURPOSE, SIZE, |_| Ok(()))?;
    let to = Buffer::zeroed(context, PURPOSE, &[SIZE])?;
    let stream = GpuStream::new(context, StreamKind::Whole)?;
    (0..ROUNDS).try_fold(0.0, |best: f64, _| {
        let start = Instant::now();
        for _ in 0..COPIES {
            // SAFETY: both buffers have `SIZE` bytes, and nothing else touches them.
            unsafe { stream.copy(from.address_in(context)?, to.address(), SIZE)? };
        }
        stream.wait()?;
        Ok(best.max((COPIES * SIZE) as f64 / start.elapsed().as_secs_f64()))
    })
}
