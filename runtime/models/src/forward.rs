//! The forward pass, written once for every architecture and device.

use std::ops::Range;

use laneway_device::{Batch, Device, DeviceError, Lane, Queue, Result, Rows, Target, Workspace};
use laneway_engine::TokenId;

use crate::Model;
use crate::crossing::Crossing;
use crate::weights::FeedForward;

/// One queue, and the buffers that its rows pass through.
pub(crate) struct Forward<D: Device> {
    pub(crate) queue: D::Queue,
    /// The residual stream.
    pub(crate) hidden: D::Hidden,
    normed: D::Operand,
    qkv: D::Operand,
    attended: D::Operand,
    inner: D::Operand,
    pub(crate) crossing: Crossing<D>,
    pub(crate) model: Model<D>,
}

impl<D: Device> Forward<D> {
    pub(crate) fn new(model: &Model<D>, lane: Lane, workspace: &Workspace) -> Result<Self> {
        let (device, shape, rows) = (model.device(), model.shape(), workspace.rows);
        // Experts keep their inner rows in the queue's own scratch memory.
        let dense_rows = if shape.experts.is_some() { Rows(1) } else { rows };
        Ok(Self {
            queue: device.queue(lane, &shape, workspace)?,
            hidden: device.hidden(rows, shape.width)?,
            normed: device.operand(rows, shape.width)?,
            qkv: device.operand(rows, shape.heads.qkv_width())?,
            attended: device.operand(rows, shape.heads.query_width())?,
            inner: device.operand(dense_rows, shape.inner)?,
            crossing: Crossing::new(model, rows)?,
            model: model.clone(),
        })
    }

    /// Starts the residual stream from the uploaded ids, if this is the first stage.
    pub(crate) fn embed(&mut self) -> Result<()> {
        let Some(table) = &self.model.weights().embedding else { return Ok(()) };
        self.queue.embed(table, self.model.config().decoder.scales.embedding, &mut self.hidden)
    }

    /// Starts the residual stream from the rows that left the stage before.
    pub(crate) fn enter(&mut self, rows: &[f32]) -> Result<()> {
        self.crossing.enter(&mut self.queue, rows, &mut self.hidden, 0)
    }

    /// Fills `rows` from the residual stream for the next stage, after the fence.
    pub(crate) fn leave(&mut self, rows: &mut [f32]) -> Result<()> {
        self.crossing.leave(&mut self.queue, &self.hidden, rows)
    }

    /// Takes the residual stream through `layers`, counted from the first that the device holds.
    pub(crate) fn layers(&mut self, layers: Range<usize>, cache: &D::Cache) -> Result<()> {
        let Self { queue, hidden, normed, qkv, attended, inner, model, .. } = self;
        let (decoder, weights) = (&model.config().decoder, model.weights());
        let (epsilon, scales) = (decoder.epsilon, decoder.scales);
        for index in layers {
            let layer = &weights.layers[index];
            queue.norm(hidden, &layer.attention_norm, epsilon, normed)?;
            queue.matmul(normed, &layer.qkv, qkv)?;
            if let Some([query, key]) = &layer.head_norms {
                queue.norm_heads(qkv, query, key, epsilon)?;
            }
            queue.rope_and_cache(qkv, &weights.frequencies, cache, index)?;
            queue.attention(qkv, cache, index, scales.attention, attended)?;
            queue.matmul_add(attended, &layer.output, scales.residual, hidden)?;

            queue.norm(hidden, &layer.feed_forward_norm, epsilon, normed)?;
            match &layer.feed_forward {
                FeedForward::Dense { gated, down } => {
                    queue.gated(normed, gated, inner)?;
                    queue.matmul_add(inner, down, scales.residual, hidden)?;
                }
                FeedForward::Experts { router, experts } => {
                    queue.route(normed, router)?;
                    queue.experts(normed, experts, scales.residual, hidden)?;
                }
            }
        }
        Ok(())
    }

    /// Computes the logits that `batch` wants, if any, and if this is the last stage.
    pub(crate) fn logits(&mut self, batch: &Batch) -> Result<()> {
        let Some((norm, head)) = self.model.weights().head().filter(|_| batch.outputs() > 0) else {
            return Ok(());
        };
        let decoder = &self.model.config().decoder;
        self.queue.logits(&self.hidden, norm, decoder.epsilon, head, decoder.scales.logits)
    }

    /// Waits for the device, even if queueing failed, and returns the logits or the worse error.
    pub(crate) fn fence(&mut self, queued: Result<()>) -> Result<&[f32]> {
        worse(queued, self.queue.finish())
    }

    /// Runs a whole step outside any engine, uploading through a `slot` that holds it. A later
    /// stage starts from the rows that have [entered](Self::enter).
    pub(crate) fn run(
        &mut self,
        batch: &Batch,
        ids: &[TokenId],
        beside: bool,
        slot: &mut D::Pinned,
        cache: &D::Cache,
    ) -> Result<&[f32]> {
        let queued = self.queue.begin(batch, beside).and_then(|()| {
            self.queue.upload(slot, batch.table(), Target::Table, 0)?;
            self.queue.upload(slot, ids, Target::Ids, 0)?;
            self.embed()?;
            self.layers(0..self.model.shape().layers, cache)?;
            self.logits(batch)
        });
        self.fence(queued)
    }
}

/// What a step has come to. A device that is lost at the fence outweighs a call that failed before.
pub(crate) fn worse<T>(queued: Result<()>, fence: Result<T>) -> Result<T> {
    match fence {
        Err(lost @ DeviceError::Lost(_)) => Err(lost),
        fence => queued.and(fence),
    }
}
