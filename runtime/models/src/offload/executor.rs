//! Carries out the expert cache's moves on one lane's queue.

use std::sync::Arc;
use std::time::Instant;

use laneway_core::Lane;
use laneway_device::slots::{self, SlotQueue};
use laneway_device::{Device, DeviceError, Result, RowBuffers, check};
use laneway_offload::{CacheState, Move, Placed, Planner, StageStep};

use super::ExpertCache;

/// One lane's access to an expert cache. Every decision is the [`Planner`]'s.
pub(crate) struct ExpertExecutor<D: Device> {
    cache: Arc<ExpertCache<D>>,
    lane: Lane,
    planner: Planner,
    /// Whether the host's cores take a share of the lane's absent experts.
    uses_host: bool,
}

/// What a list of moves works on, apart from the slab.
enum Operands<'a, D: Device> {
    None,
    /// The row buffers that a [`Move::Borrow`] replaces.
    Buffers(&'a mut Option<RowBuffers<D>>),
    /// The input of the experts in a [`Move::Run`].
    Input(&'a D::Operand),
}

impl<D: Device> ExpertExecutor<D> {
    pub(crate) fn new(cache: Arc<ExpertCache<D>>, lane: Lane) -> Self {
        let mut planner = Planner::new(lane, cache.layout);
        let uses_host = lane == Lane::Decode && cache.runs_on_host();
        if uses_host {
            planner.share_with_host(cache.upload_time);
        }
        Self { cache, lane, planner, uses_host }
    }

    /// Gives a read `buffers` for `step`, in slots borrowed from the cache. Buffers that the read
    /// already has keep their contents if they suit the step.
    pub(crate) fn borrow(
        &mut self,
        queue: &mut dyn SlotQueue<D>,
        buffers: &mut Option<RowBuffers<D>>,
        step: &StageStep,
    ) -> Result<()> {
        if self.lane == Lane::Decode {
            return Ok(());
        }
        let (needed, cap) = (step.least_loan(&self.cache.lending()), self.cache.lending().cap());
        let slots = step.loan.unwrap_or(needed);
        check::that((needed..=cap).contains(&slots), || {
            format!("a read of {} borrows {slots} slots, not from {needed} to {cap}", step.rows)
        })?;
        if self.planner.must_repay(step) {
            self.repay(queue, buffers)?;
        }
        let moves = self.cache.plan(|state| self.planner.borrow(state, step));
        self.execute(queue, moves, Operands::Buffers(buffers))
    }

    /// Starts a step, and those of its uploads that don't depend on its routes.
    pub(crate) fn begin(&mut self, queue: &mut dyn SlotQueue<D>, step: &StageStep) -> Result<()> {
        let moves = self.cache.plan(|state| self.planner.begin(state, step));
        self.execute(queue, moves, Operands::None)
    }

    /// Runs the experts of `layer` on `x`, whose rows have just been routed.
    pub(crate) fn layer(
        &mut self,
        queue: &mut dyn SlotQueue<D>,
        layer: u32,
        x: &D::Operand,
    ) -> Result<()> {
        match self.uses_host {
            true => queue.offer(layer as usize, x)?,
            false => queue.tally(layer as usize)?,
        }
        let moves = match self.cache.plan(|state| self.planner.layer(state, layer)) {
            Some(moves) => moves,
            None => {
                let tallies = queue.tallies()?;
                self.cache.plan(|state| self.planner.routed_layer(state, layer, tallies))
            }
        };
        self.execute(queue, moves, Operands::Input(x))
    }

    /// Waits for the step's operations, and lets the cache learn from its routes.
    pub(crate) fn end(&mut self, queue: &mut dyn SlotQueue<D>) -> Result<()> {
        let tallies = queue.tallies()?;
        self.cache.plan(|state| self.planner.end(state, tallies));
        Ok(())
    }

    /// Between steps, drops a read's `buffers` and gives their slots back to the cache.
    pub(crate) fn repay(
        &mut self,
        queue: &mut dyn SlotQueue<D>,
        buffers: &mut Option<RowBuffers<D>>,
    ) -> Result<()> {
        if self.planner.has_loan() {
            // A read by layers may still have uploads on their way to its staging area.
            queue.settle()?;
            *buffers = None;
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
            self.execute(queue, moves, Operands::None)?;
            queue.settle()?;
            self.cache.plan(CacheState::refilled);
        }
        Ok(())
    }

    /// Starts over after the fence of a failed step, whose uploads can't be trusted.
    pub(crate) fn abandon(
        &mut self,
        queue: &mut dyn SlotQueue<D>,
        buffers: &mut Option<RowBuffers<D>>,
    ) {
        // If even this fails, the device is lost and will run nothing more.
        let _ = queue.settle();
        if self.lane == Lane::Read {
            *buffers = None;
            queue.repay();
        }
        self.cache.plan(|state| self.planner.abandon(state));
    }

    fn execute(
        &mut self,
        queue: &mut dyn SlotQueue<D>,
        moves: Vec<Move>,
        mut operands: Operands<'_, D>,
    ) -> Result<()> {
        let (cache, start) = (&*self.cache, self.uses_host.then(Instant::now));
        let on_device = |Placed { expert, slot }| slots::Placed { expert, slot };
        for next in moves {
            match (next, &mut operands, start) {
                (Move::Upload { layer, placed }, ..) => {
                    queue.fetch(cache.stored(layer), &cache.slab, on_device(placed))?;
                }
                (Move::Relocate { from, to }, ..) => queue.relocate(&cache.slab, from, to)?,
                (Move::Borrow { slots, rows }, Operands::Buffers(buffers), _) => {
                    cache.wait_for_loan();
                    // The new buffers lie over the old ones, which must be dropped first.
                    **buffers = None;
                    **buffers = Some(queue.borrow(&cache.slab, slots, rows)?);
                }
                (Move::Run { layer, window }, Operands::Input(x), _) => {
                    let window: Vec<_> = window.into_iter().map(on_device).collect();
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

impl<D: Device> Drop for ExpertExecutor<D> {
    /// Releases the lane's pins, so that the other lane doesn't wait for a thread that has panicked.
    fn drop(&mut self) {
        self.cache.plan(|state| self.planner.abandon(state));
    }
}
