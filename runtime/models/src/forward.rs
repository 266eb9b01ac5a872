//! The forward pass, written once for every architecture and device.

use std::ops::Range;
use std::sync::Arc;

use laneway_core::TokenId;
use laneway_device::slots::RowBuffers;
use laneway_device::{Batch, Device, DeviceError, Lane, Queue, Result, Rows, Target, Workspace};

use crate::Model;
use crate::crossing::Crossing;
use crate::experts::{ExpertCache, Pass, Walker};
use crate::weights::FeedForward;

/// One queue, and the buffers that its rows pass through.
pub(crate) struct Forward<D: Device> {
    pub(crate) queue: D::Queue,
    /// Its own, except that a read borrows them from any expert cache.
    buffers: Option<RowBuffers<D>>,
    inner: D::Operand,
    /// It comes after the queue, so that its pins outlast the operations that they are for.
    walker: Option<Walker<D>>,
    lane: Lane,
    pub(crate) crossing: Crossing<D>,
    pub(crate) model: Model<D>,
}

fn lent<D: Device>(buffers: &mut Option<RowBuffers<D>>) -> Result<&mut RowBuffers<D>> {
    buffers
        .as_mut()
        .ok_or_else(|| DeviceError::BadArguments("the read has borrowed nothing".into()))
}

impl<D: Device> Forward<D> {
    /// If the model's experts are behind a cache, it must [attach](Self::attach) one to run layers.
    pub(crate) fn new(model: &Model<D>, lane: Lane, workspace: &Workspace) -> Result<Self> {
        let (device, shape, rows) = (model.device(), model.shape(), workspace.rows);
        let slots = device.slots().filter(|_| model.budget().is_some());
        let borrows = slots.is_some() && lane == Lane::Read;
        // Experts keep their inner rows in the queue's own scratch memory.
        let dense_rows = if shape.experts.is_some() { Rows(1) } else { rows };
        Ok(Self {
            queue: match slots {
                Some(slots) => slots.slot_queue(lane, &shape, workspace)?,
                None => device.queue(lane, &shape, workspace)?,
            },
            buffers: (!borrows).then(|| RowBuffers::new(device, &shape, rows)).transpose()?,
            inner: device.operand(dense_rows, shape.inner)?,
            walker: None,
            lane,
            crossing: Crossing::new(model, rows)?,
            model: model.clone(),
        })
    }

    /// Has its experts come through `cache`, which a read lane fills now.
    pub(crate) fn attach(&mut self, cache: &Arc<ExpertCache<D>>) -> Result<()> {
        self.walker = Some(Walker::new(cache.clone(), self.lane));
        self.refill()
    }

    /// Sees that it has buffers for `pass`.
    pub(crate) fn borrow(&mut self, pass: &Pass) -> Result<()> {
        let Some(walker) = &mut self.walker else { return Ok(()) };
        walker.borrow(self.queue.slots()?, &mut self.buffers, pass)
    }

    /// Starts a step.
    pub(crate) fn begin(&mut self, batch: &Batch, beside: bool, pass: &Pass) -> Result<()> {
        self.borrow(pass)?;
        self.queue.begin(batch, beside)?;
        let Some(walker) = &mut self.walker else { return Ok(()) };
        walker.begin(self.queue.slots()?, pass)
    }

    /// Between steps, gives back what it has borrowed, and with that its residual stream.
    pub(crate) fn repay(&mut self) -> Result<()> {
        let Some(walker) = &mut self.walker else { return Ok(()) };
        let repaid = walker.repay(self.queue.slots()?, &mut self.buffers);
        repaid.inspect_err(|_| self.abandon())
    }

    /// Has a read lane [repay](Self::repay), and fill the cache's empty slots with hot experts.
    pub(crate) fn refill(&mut self) -> Result<()> {
        self.refill_while(&|| true)
    }

    /// Likewise, but stops when the lane no longer `is_idle`.
    pub(crate) fn refill_while(&mut self, is_idle: &dyn Fn() -> bool) -> Result<()> {
        self.repay()?;
        let (Some(walker), Lane::Read) = (&mut self.walker, self.lane) else { return Ok(()) };
        let refilled = walker.refill(self.queue.slots()?, is_idle);
        refilled.inspect_err(|_| self.abandon())
    }

    fn abandon(&mut self) {
        if let (Some(walker), Ok(queue)) = (&mut self.walker, self.queue.slots()) {
            walker.abandon(queue, &mut self.buffers);
        }
    }

    /// Its queue, and the residual stream.
    pub(crate) fn stream(&mut self) -> Result<(&mut D::Queue, &mut D::Hidden)> {
        Ok((&mut self.queue, &mut lent(&mut self.buffers)?.hidden))
    }

    /// Starts the residual stream from the uploaded ids, if this is the first stage.
    pub(crate) fn embed(&mut self) -> Result<()> {
        let Some(table) = &self.model.weights().embedding else { return Ok(()) };
        let scale = self.model.config().decoder.scales.embedding;
        self.queue.embed(table, scale, &mut lent(&mut self.buffers)?.hidden)
    }

    /// Starts the residual stream from the rows that left the stage before.
    pub(crate) fn enter(&mut self, rows: &[f32]) -> Result<()> {
        self.crossing.enter(&mut self.queue, rows, &mut lent(&mut self.buffers)?.hidden, 0)
    }

    /// Fills `rows` from the residual stream for the next stage, after the fence.
    pub(crate) fn leave(&mut self, rows: &mut [f32]) -> Result<()> {
        self.crossing.leave(&mut self.queue, &lent(&mut self.buffers)?.hidden, rows)
    }

    /// Takes the residual stream through `layers`, counted from the first that the device holds.
    pub(crate) fn layers(&mut self, layers: Range<usize>, cache: &D::Cache) -> Result<()> {
        let Self { queue, buffers, inner, walker, model, .. } = self;
        let RowBuffers { hidden, normed, qkv, attended } = lent(buffers)?;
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
                FeedForward::Cached { router } => {
                    let unattached =
                        || DeviceError::BadArguments("there is no expert cache".into());
                    let walker = walker.as_mut().ok_or_else(unattached)?;
                    queue.route(normed, router)?;
                    walker.layer(queue.slots()?, index as u32, normed)?;
                    queue.slots()?.combine(scales.residual, hidden)?;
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
        let (decoder, hidden) = (&self.model.config().decoder, &lent(&mut self.buffers)?.hidden);
        self.queue.logits(hidden, norm, decoder.epsilon, head, decoder.scales.logits)
    }

    /// Waits for the device, even if queueing failed, and returns the logits or the worse error.
    pub(crate) fn fence(&mut self, queued: Result<()>) -> Result<&[f32]> {
        let ended = queued.and_then(|()| match &mut self.walker {
            Some(walker) => walker.end(self.queue.slots()?),
            None => Ok(()),
        });
        if ended.is_ok() {
            return self.queue.finish();
        }
        let failure = worse(ended, self.queue.finish().map(|_| &[][..]));
        self.abandon();
        failure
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
        let pass = Pass::whole(Rows::of(batch.rows()), self.model.shape().layers);
        let queued = self.begin(batch, beside, &pass).and_then(|()| {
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
