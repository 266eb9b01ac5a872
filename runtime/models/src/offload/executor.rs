//! Carries out the expert cache's moves on one lane's queue.

use std::sync::Arc;
use std::time::Instant;

use laneway_core::Lane;
use laneway_device::slots::{self, SlotQueue};
use laneway_device::{Device, DeviceError, HiddenId, OperandId, Result, RowBuffers, check};
use laneway_offload::{CacheState, Move, Placed, Planner, StageStep};

use super::ExpertCache;

/// One lane's access to an expert cache. Every decision is the [`Planner`]'s.
pub(crate) struct ExpertExecutor<D: Device> {
    /// The lane's buffers for hidden states and operands. The read lane has them only while it
    /// borrows them from the cache.
    pub(crate) buffers: Option<RowBuffers<D>>,
    cache: Arc<ExpertCache<D>>,
    lane: Lane,
    planner: Planner,
    /// Whether the host's cores compute some of the lane's absent experts.
    uses_host: bool,
}

impl<D: Device> ExpertExecutor<D> {
    pub(crate) fn new(
        cache: Arc<ExpertCache<D>>,
        lane: Lane,
        buffers: Option<RowBuffers<D>>,
    ) -> Self {
        let mut planner = Planner::new(lane, cache.layout);
        let uses_host = lane == Lane::Decode && cache.runs_on_host();
        if uses_host {
            planner.share_with_host(cache.upload_time);
        }
        Self { buffers, cache, lane, planner, uses_host }
    }

    /// Gives a read buffers for `step`, in slots borrowed from the cache. Buffers that the read
    /// already has keep their contents if they suit the step.
    pub(crate) fn borrow(&mut self, queue: &mut dyn SlotQueue<D>, step: &StageStep) -> Result<()> {
        if self.lane == Lane::Decode {
            return Ok(());
        }
        let lending = &self.cache.layout.lending;
        let (needed, cap) = (step.least_loan(lending), lending.cap());
        let slots = step.loan.unwrap_or(needed);
        check::that((needed..=cap).contains(&slots), || {
            format!("a read of {} borrows {slots} slots, not from {needed} to {cap}", step.rows)
        })?;
        if self.planner.must_repay(step) {
            self.repay(queue)?;
        }
        let moves = self.cache.plan(|state| self.planner.borrow(state, step));
        self.execute(queue, moves, None)
    }

    /// Starts a step, and those of its uploads that don't depend on its routes.
    pub(crate) fn begin(&mut self, queue: &mut dyn SlotQueue<D>, step: &StageStep) -> Result<()> {
        let moves = self.cache.plan(|state| self.planner.begin(state, step));
        self.execute(queue, moves, None)
    }

    /// Does what [`Op::Experts`](laneway_device::Op::Experts) does, for rows that have just been
    /// routed. `layer` counts only the stage's layers that have experts.
    pub(crate) fn layer(
        &mut self,
        queue: &mut dyn SlotQueue<D>,
        layer: u32,
        x: OperandId,
        scale: f32,
        sum: HiddenId,
    ) -> Result<()> {
        match self.uses_host {
            true => queue.offer(layer as usize, &lent(&mut self.buffers)?[x])?,
            false => queue.tally(layer as usize)?,
        }
        let moves = match self.cache.plan(|state| self.planner.layer(state, layer)) {
            Some(moves) => moves,
            None => {
                let tallies = queue.tallies()?;
                self.cache.plan(|state| self.planner.routed_layer(state, layer, tallies))
            }
        };
        self.execute(queue, moves, Some(x))?;
        queue.combine(scale, &mut lent(&mut self.buffers)?[sum])
    }

    /// Waits for the step's operations, records which experts it used, and unpins those that the
    /// lane no longer needs.
    pub(crate) fn end(&mut self, queue: &mut dyn SlotQueue<D>) -> Result<()> {
        let tallies = queue.tallies()?;
        self.cache.plan(|state| self.planner.end(state, tallies));
        Ok(())
    }

    /// Between steps, drops a read's buffers and gives their slots back to the cache.
    pub(crate) fn repay(&mut self, queue: &mut dyn SlotQueue<D>) -> Result<()> {
        if self.planner.has_loan() {
            // A read by layers may still have uploads on their way to its staging area.
            queue.settle()?;
            self.buffers = None;
            queue.repay();
            self.cache.plan(|state| self.planner.repay(state));
        }
        Ok(())
    }

    /// Between the read lane's steps, fills the cache's empty slots with often-used experts. Stops
    /// early when `is_idle` says that a read is waiting.
    pub(crate) fn refill(
        &mut self,
        queue: &mut dyn SlotQueue<D>,
        is_idle: &dyn Fn() -> bool,
    ) -> Result<()> {
        while is_idle() {
            let moves = self.cache.plan(CacheState::refill);
            if moves.is_empty() {
                break;
            }
            self.execute(queue, moves, None)?;
            queue.settle()?;
            self.cache.plan(CacheState::refilled);
        }
        Ok(())
    }

    /// Resets the lane's state after a failed step, whose uploads can't be trusted. Call this only
    /// after the step's fence.
    pub(crate) fn abandon(&mut self, queue: &mut dyn SlotQueue<D>) {
        // Wait for the queue's uploads to end. If even that wait fails, the device is lost and will
        // run nothing more.
        let _ = queue.settle();
        if self.lane == Lane::Read {
            self.buffers = None;
            queue.repay();
        }
        self.cache.plan(|state| self.planner.abandon(state));
    }

    /// Carries out `moves` in order. `input` is the buffer that a [`Move::Run`] reads.
    fn execute(
        &mut self,
        queue: &mut dyn SlotQueue<D>,
        moves: Vec<Move>,
        input: Option<OperandId>,
    ) -> Result<()> {
        let (cache, start) = (&*self.cache, self.uses_host.then(Instant::now));
        let on_device = |Placed { expert, slot }| slots::Placed { expert, slot };
        for next in moves {
            match (next, input, start) {
                (Move::Upload { layer, placed }, ..) => {
                    queue.fetch(cache.stored(layer), &cache.slab, on_device(placed))?;
                }
                (Move::Relocate { from, to }, ..) => queue.relocate(&cache.slab, from, to)?,
                (Move::Borrow { slots, rows }, ..) => {
                    cache.wait_for_loan();
                    // The new buffers use the same memory as the old ones, which must be dropped
                    // first.
                    self.buffers = None;
                    self.buffers = Some(queue.borrow(&cache.slab, slots, rows)?);
                }
                (Move::Run { layer, window }, Some(x), _) => {
                    let window: Vec<_> = window.into_iter().map(on_device).collect();
                    let x = &lent(&mut self.buffers)?[x];
                    queue.run(x, cache.stored(layer), &cache.slab, &window)?;
                }
                (Move::RunOnHost { layer, experts, uploads }, _, Some(start)) => {
                    if !experts.is_empty() {
                        queue.run_on_host(cache.stored(layer), &experts)?;
                    }
                    let host = start.elapsed();
                    if uploads > 0 {
                        queue.settle()?;
                    }
                    self.planner.learn_speeds(uploads, experts.len(), host, start.elapsed());
                }
                (other, ..) => {
                    return Err(DeviceError::BadArguments(format!("{other:?} is out of order")));
                }
            }
        }
        Ok(())
    }
}

/// Returns a lane's buffers. Fails for a read lane that has not yet borrowed any from the cache.
pub(crate) fn lent<B>(buffers: &mut Option<B>) -> Result<&mut B> {
    buffers.as_mut().ok_or_else(|| DeviceError::BadArguments("the read has no buffers".into()))
}

impl<D: Device> Drop for ExpertExecutor<D> {
    /// Unpins the experts that the lane was using, so that the other lane doesn't wait for a thread
    /// that has panicked.
    fn drop(&mut self) {
        self.buffers = None;
        self.cache.plan(|state| self.planner.abandon(state));
    }
}
