//! The GPU as a [`SlotDevice`]: an expert cache's allocations, and the speed of its link.

use std::sync::Arc;
use std::time::Instant;

use laneway_device::slots::{ExpertSource, RowRoom, SlotDevice};
use laneway_device::{Bytes, Dtype, Lane, Result, Shape, Workspace};

use crate::driver::StreamKind;
use crate::handles::{Buffer, Context, Locked, Stream};
use crate::layout::Layout;
use crate::{Driver, Gpu, GpuQueue, Slab, Stored, queue};

/// The bytes a second of PCIe 3.0 x16, for when the link can't be measured.
const SLOW_LINK: f64 = 12e9;

impl<D: Driver> SlotDevice<Self> for Gpu<D> {
    fn slot_size(&self, shape: &Shape, dtypes: [Dtype; 3]) -> Bytes {
        Bytes::of(Layout::new(shape.inner, shape.width, dtypes).size())
    }

    fn link_rate(&self) -> f64 {
        *self.link_rate.get_or_init(|| measure_link(&self.context).unwrap_or(SLOW_LINK))
    }

    fn runs_on_host(&self) -> bool {
        self.setup.cores.is_some()
    }

    fn row_room(&self, shape: &Shape) -> RowRoom {
        queue::row_room(shape)
    }

    fn store(&self, _: &Shape, source: Arc<dyn ExpertSource>) -> Result<Stored> {
        let stored = Stored::new(&self.context, &*source)?;
        self.setup.programs.ready(&self.context, &stored.layout.parts()).map(|()| stored)
    }

    fn slab(&self, slots: u32, slot_size: Bytes) -> Result<Slab> {
        Slab::new(&self.context, slots, slot_size)
    }

    fn slot_queue(&self, lane: Lane, shape: &Shape, workspace: &Workspace) -> Result<GpuQueue> {
        self.open_queue(lane, shape, workspace, true)
    }
}

/// The bytes a second of large copies from pinned memory, in the best of a few short rounds.
fn measure_link(context: &Arc<Context>) -> Result<f64> {
    const PURPOSE: &str = "measuring the link";
    const SIZE: usize = 16 << 20;
    const COPIES: usize = 4;
    const ROUNDS: usize = 4;
    let from = Locked::new(context, PURPOSE, SIZE, |_| Ok(()))?;
    let to = Buffer::zeroed(context, PURPOSE, &[SIZE])?;
    let stream = Stream::new(context, StreamKind::Whole)?;
    (0..ROUNDS).try_fold(0.0, |best: f64, _| {
        let start = Instant::now();
        for _ in 0..COPIES {
            // SAFETY: both are that large, and nothing else touches them.
            unsafe { stream.copy(from.address_in(context)?, to.address(), SIZE)? };
        }
        stream.wait()?;
        Ok(best.max((COPIES * SIZE) as f64 / start.elapsed().as_secs_f64()))
    })
}
