//! How hidden states leave one stage's device and enter the next's.

use laneway_core::plan::uploads::run_rows;
use laneway_core::{Bytes, Rows};
use laneway_device::{Device, Queue, Result};

use crate::Model;
use crate::ring::Ring;

/// Pinned slots that rows cross in, a run at a time. A model on one device has none.
///
/// They are apart from the upload ring, whose size is a policy's to choose.
pub(crate) struct Crossing<D: Device> {
    ring: Ring<D>,
    width: usize,
    /// The rows in a full run.
    run: usize,
}

impl<D: Device> Crossing<D> {
    /// Makes room for steps of up to `rows`.
    pub(crate) fn new(model: &Model<D>, rows: Rows) -> Result<Self> {
        let (mut ring, width) = (Ring::new(), model.shape().width);
        let row = width * size_of::<f32>();
        let run = run_rows(Bytes::of(row)).min(rows).get();
        if !(model.is_first() && model.is_last()) {
            ring.resize(model.device(), Bytes::of(run * row))?;
        }
        Ok(Self { ring, width, run })
    }

    /// Queues `values` for the rows of `to` from `at` on. They may be overwritten at once.
    pub(crate) fn enter(
        &mut self,
        queue: &mut D::Queue,
        values: &[f32],
        to: &mut D::Hidden,
        at: usize,
    ) -> Result<()> {
        let mut runs = values.chunks(self.run * self.width).zip((at..).step_by(self.run));
        runs.try_for_each(|(run, at)| queue.upload_rows(self.ring.lease(run)?, run, to, at))
    }

    /// Fills `values` with the first rows of `from`, after a fence.
    pub(crate) fn leave(
        &mut self,
        queue: &mut D::Queue,
        from: &D::Hidden,
        values: &mut [f32],
    ) -> Result<()> {
        let mut runs = values.chunks_mut(self.run * self.width).zip((0..).step_by(self.run));
        runs.try_for_each(|(run, at)| queue.download_rows(self.ring.lease(run)?, from, at, run))
    }
}
