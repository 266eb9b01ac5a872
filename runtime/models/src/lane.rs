//! One lane's queue, the buffers that hold its steps' hidden states and operands, and its use of
//! the expert cache if there is one.

use std::sync::Arc;

use laneway_device::slots::SlotQueue;
use laneway_device::{Batch, Device, DeviceError, Lane, Queue, Result, RowBuffers, Workspace};
use laneway_offload::StageStep;

use crate::Model;
use crate::offload::{ExpertCache, ExpertExecutor, lent};

pub(crate) struct LaneQueue<D: Device> {
    pub(crate) queue: D::Queue,
    /// The lane's buffers. With an expert cache this becomes `None`, because `executor` holds them.
    buffers: Option<RowBuffers<D>>,
    /// The lane's access to the expert cache. It is dropped after the queue, so that no expert is
    /// evicted until the queued operations are done.
    executor: Option<ExpertExecutor<D>>,
    pub(crate) kind: Lane,
}

impl<D: Device> LaneQueue<D> {
    /// Allocates the lane. If the model has an expert cache, the caller must
    /// [`attach`](Self::attach) the cache before it runs any layer.
    pub(crate) fn new(model: &Model<D>, lane: Lane, workspace: &Workspace) -> Result<Self> {
        let (device, program) = (model.device(), model.placement().program());
        let slots = device.slots().filter(|_| model.placement().budget.is_some());
        let borrows = slots.is_some() && lane == Lane::Read;
        Ok(Self {
            queue: match slots {
                Some(slots) => slots.slot_queue(lane, program, workspace)?,
                None => device.queue(lane, program, workspace)?,
            },
            buffers: (!borrows).then(|| program.buffers(device, workspace.rows)).transpose()?,
            executor: None,
            kind: lane,
        })
    }

    /// Connects the lane to the expert `cache`. On the read lane, this also fills the cache with
    /// experts, and waits for their uploads.
    pub(crate) fn attach(&mut self, cache: &Arc<ExpertCache<D>>) -> Result<()> {
        self.executor = Some(ExpertExecutor::new(cache.clone(), self.kind, self.buffers.take()));
        self.refill(&|| true)
    }

    pub(crate) fn queue_and_buffers(&mut self) -> Result<(&mut D::Queue, &mut RowBuffers<D>)> {
        let buffers = self.executor.as_mut().map_or(&mut self.buffers, |it| &mut it.buffers);
        Ok((&mut self.queue, lent(buffers)?))
    }

    /// Calls `work` with the lane's side of the expert cache. Without a cache, it does nothing.
    pub(crate) fn with_cache(
        &mut self,
        work: impl FnOnce(&mut ExpertExecutor<D>, &mut dyn SlotQueue<D>) -> Result<()>,
    ) -> Result<()> {
        let Some(executor) = &mut self.executor else { return Ok(()) };
        work(executor, self.queue.slots()?)
    }

    /// Starts a step on the queue. With an expert cache, a read first borrows its buffers from the
    /// cache.
    pub(crate) fn begin(&mut self, batch: &Batch, beside: bool, step: &StageStep) -> Result<()> {
        self.with_cache(|cache, queue| cache.borrow(queue, step))?;
        self.queue.begin(batch, beside)?;
        self.with_cache(|cache, queue| cache.begin(queue, step))
    }

    /// Ends a step. `queued` is the result of queueing the step's operations. This waits for the
    /// device even if that failed, and returns the logits.
    pub(crate) fn fence(&mut self, queued: Result<()>) -> Result<&[f32]> {
        let ended = queued.and_then(|()| self.with_cache(|cache, queue| cache.end(queue)));
        if ended.is_ok() {
            return self.queue.finish();
        }
        let failure = worse(ended, self.queue.finish().map(|_| &[][..]));
        self.abandon();
        failure
    }

    /// Between steps, gives borrowed buffers back to the expert cache. Their contents are lost.
    pub(crate) fn repay(&mut self) -> Result<()> {
        self.with_cache(|cache, queue| cache.repay(queue)).inspect_err(|_| self.abandon())
    }

    /// [Repays](Self::repay) any loan. The read lane then fills the cache's empty slots with the
    /// most used experts, until the cache is full or `is_idle` returns false.
    pub(crate) fn refill(&mut self, is_idle: &dyn Fn() -> bool) -> Result<()> {
        self.repay()?;
        let reads = self.kind == Lane::Read;
        let refilled = self.with_cache(|cache, queue| cache.refill(queue, &|| reads && is_idle()));
        refilled.inspect_err(|_| self.abandon())
    }

    fn abandon(&mut self) {
        if let (Some(executor), Ok(queue)) = (&mut self.executor, self.queue.slots()) {
            executor.abandon(queue);
        }
    }
}

/// The result of a step, from the results of queueing it and of its fence. A lost device is
/// reported in preference to any earlier error.
pub(crate) fn worse<T>(queued: Result<()>, fence: Result<T>) -> Result<T> {
    match fence {
        Err(lost @ DeviceError::Lost(_)) => Err(lost),
        fence => queued.and(fence),
    }
}
