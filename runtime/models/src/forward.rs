//! The forward pass, written once for every architecture and device.

use std::ops::Range;

use laneway_device::{Batch, Device, DeviceError, Lane, Queue, Result, Rows, Target, Workspace};
use laneway_engine::TokenId;

use crate::Model;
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
    pub(crate) model: Model<D>,
}

impl<D: Device> Forward<D> {
    pub(crate) fn new(model: &Model<D>, lane: Lane, workspace: &Workspace) -> Result<Self> {
        let (device, shape, rows) = (model.device(), model.config().shape(), workspace.rows);
        // Experts keep their inner rows in the queue's own scratch memory.
        let dense_rows = if shape.experts.is_some() { Rows(1) } else { rows };
        Ok(Self {
            queue: device.queue(lane, &shape, workspace)?,
            hidden: device.hidden(rows, shape.width)?,
            normed: device.operand(rows, shape.width)?,
            qkv: device.operand(rows, shape.heads.qkv_width())?,
            attended: device.operand(rows, shape.heads.query_width())?,
            inner: device.operand(dense_rows, shape.inner)?,
            model: model.clone(),
        })
    }

    /// Starts the residual stream from the uploaded ids.
    pub(crate) fn embed(&mut self) -> Result<()> {
        let scale = self.model.config().decoder.scales.embedding;
        self.queue.embed(&self.model.weights().embedding, scale, &mut self.hidden)
    }

    /// Takes the residual stream through `layers`.
    pub(crate) fn layers(&mut self, layers: Range<usize>, cache: &D::Cache) -> Result<()> {
        let Self { queue, hidden, normed, qkv, attended, inner, model } = self;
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

    /// Computes the logits that `batch` wants, if any.
    pub(crate) fn logits(&mut self, batch: &Batch) -> Result<()> {
        if batch.outputs() == 0 {
            return Ok(());
        }
        let (decoder, weights) = (&self.model.config().decoder, self.model.weights());
        let (epsilon, scale) = (decoder.epsilon, decoder.scales.logits);
        self.queue.logits(&self.hidden, &weights.norm, epsilon, weights.head(), scale)
    }

    /// Waits for the device, even if queueing failed, and returns the logits or the worse error.
    pub(crate) fn fence(&mut self, queued: Result<()>) -> Result<&[f32]> {
        worse(queued, self.queue.finish())
    }

    /// Runs a whole step outside any engine, uploading through a `slot` that holds it.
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
            self.layers(0..self.model.config().shape().layers, cache)?;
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
