//! One lane's queue and row buffers, and its dealings with the expert cache if there is one.

use std::sync::Arc;

use laneway_device::{
    Batch, Device, DeviceError, HiddenId, Lane, OperandId, Queue, Result, RowBuffers, Workspace,
};
use laneway_offload::StageStep;

use crate::Model;
use crate::offload::{ExpertCache, ExpertExecutor};

pub(crate) struct LaneQueue<D: Device> {
    pub(crate) queue: D::Queue,
    /// With an expert cache, the read lane has buffers only while it borrows them from the cache.
    buffers: Option<RowBuffers<D>>,
    /// Dropped after the queue, so that experts stay pinned until the queued operations are done.
    executor: Option<ExpertExecutor<D>>,
    lane: Lane,
}

impl<D: Device> LaneQueue<D> {
    /// If the model's experts are behind a cache, [`attach`](Self::attach) it before running layers.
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
            lane,
        })
    }

    /// Takes experts from `cache` from now on. The read lane also fills the cache.
    pub(crate) fn attach(&mut self, cache: &Arc<ExpertCache<D>>) -> Result<()> {
        self.executor = Some(ExpertExecutor::new(cache.clone(), self.lane));
        self.refill(&|| true)
    }

    pub(crate) fn queue_and_buffers(&mut self) -> Result<(&mut D::Queue, &mut RowBuffers<D>)> {
        let none = || DeviceError::BadArguments("the read has borrowed nothing".into());
        Ok((&mut self.queue, self.buffers.as_mut().ok_or_else(none)?))
    }

    /// Borrows row buffers for `step` from the expert cache, if the lane has none of its own.
    pub(crate) fn borrow(&mut self, step: &StageStep) -> Result<()> {
        let Some(executor) = &mut self.executor else { return Ok(()) };
        executor.borrow(self.queue.slots()?, &mut self.buffers, step)
    }

    /// Starts a step.
    pub(crate) fn begin(&mut self, batch: &Batch, beside: bool, step: &StageStep) -> Result<()> {
        self.borrow(step)?;
        self.queue.begin(batch, beside)?;
        let Some(executor) = &mut self.executor else { return Ok(()) };
        executor.begin(self.queue.slots()?, step)
    }

    /// Does what [`Op::Experts`](laneway_device::Op::Experts) does, through the expert cache.
    /// `layer` counts only the stage's layers that have experts.
    pub(crate) fn experts(
        &mut self,
        layer: u32,
        x: OperandId,
        scale: f32,
        sum: HiddenId,
    ) -> Result<()> {
        let (Some(executor), Some(buffers)) = (&mut self.executor, &mut self.buffers) else {
            return Err(DeviceError::BadArguments("there is no expert cache".into()));
        };
        executor.layer(self.queue.slots()?, layer, &buffers[x])?;
        self.queue.slots()?.combine(scale, &mut buffers[sum])
    }

    /// Ends a step. Waits for the device even if queueing failed, and returns the logits.
    pub(crate) fn fence(&mut self, queued: Result<()>) -> Result<&[f32]> {
        let ended = queued.and_then(|()| match &mut self.executor {
            Some(executor) => executor.end(self.queue.slots()?),
            None => Ok(()),
        });
        if ended.is_ok() {
            return self.queue.finish();
        }
        let failure = worse(ended, self.queue.finish().map(|_| &[][..]));
        self.abandon();
        failure
    }

    /// Between steps, gives borrowed buffers back to the expert cache. Their contents are lost.
    pub(crate) fn repay(&mut self) -> Result<()> {
        let Some(executor) = &mut self.executor else { return Ok(()) };
        let repaid = executor.repay(self.queue.slots()?, &mut self.buffers);
        repaid.inspect_err(|_| self.abandon())
    }

    /// On the read lane, [repays](Self::repay) the loan, and then fills the cache's empty slots with
    /// the most used experts for as long as the lane `is_idle`.
    pub(crate) fn refill(&mut self, is_idle: &dyn Fn() -> bool) -> Result<()> {
        self.repay()?;
        let (Some(executor), Lane::Read) = (&mut self.executor, self.lane) else { return Ok(()) };
        let refilled = executor.refill(self.queue.slots()?, is_idle);
        refilled.inspect_err(|_| self.abandon())
    }

    fn abandon(&mut self) {
        if let (Some(executor), Ok(queue)) = (&mut self.executor, self.queue.slots()) {
            executor.abandon(queue, &mut self.buffers);
        }
    }
}

/// The result of a step, from the results of queueing it and of its fence. A lost device is reported
/// in preference to any earlier error.
pub(crate) fn worse<T>(queued: Result<()>, fence: Result<T>) -> Result<T> {
    match fence {
        Err(lost @ DeviceError::Lost(_)) => Err(lost),
        fence => queued.and(fence),
    }
}
