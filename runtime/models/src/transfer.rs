//! Moves hidden states between a stage's device and host memory, on their way to another stage.

use laneway_core::plan::uploads::run_rows;
use laneway_core::{Bytes, Rows};
use laneway_device::{Device, Queue, Result};

use crate::Model;
use crate::ring::Ring;

/// A ring of pinned buffers that hidden states pass through, a few rows at a time. A model on one
/// device allocates none. The lane's upload ring can't serve, because a policy chooses its size.
pub(crate) struct HiddenTransfer<D: Device> {
    ring: Ring<D>,
    width: usize,
    /// How many rows one ring slot holds.
    run: usize,
}

impl<D: Device> HiddenTransfer<D> {
    /// Allocates for steps of up to `rows`.
    pub(crate) fn new(model: &Model<D>, rows: Rows) -> Result<Self> {
        let (mut ring, width) = (Ring::new(), model.config().spec.hidden_width());
        let row = width * size_of::<f32>();
        let run = run_rows(Bytes::of(row)).min(rows).get();
        if !(model.placement().is_first() && model.placement().is_last()) {
            ring.resize(model.device(), Bytes::of(run * row))?;
        }
        Ok(Self { ring, width, run })
    }

    /// Queues a copy of `values` to the rows of `to` from `at` on. The caller may reuse `values` as
    /// soon as this returns.
    pub(crate) fn upload(
        &mut self,
        queue: &mut D::Queue,
        values: &[f32],
        to: &mut D::Hidden,
        at: usize,
    ) -> Result<()> {
        let mut runs = values.chunks(self.run * self.width).zip((at..).step_by(self.run));
        runs.try_for_each(|(run, at)| queue.upload_rows(self.ring.lease(run)?, run, to, at))
    }

    /// Fills `values` with the first rows of `from`. The step must have finished.
    pub(crate) fn download(
        &mut self,
        queue: &mut D::Queue,
        from: &D::Hidden,
        values: &mut [f32],
    ) -> Result<()> {
        let mut runs = values.chunks_mut(self.run * self.width).zip((0..).step_by(self.run));
        runs.try_for_each(|(run, at)| queue.download_rows(self.ring.lease(run)?, from, at, run))
    }
}
