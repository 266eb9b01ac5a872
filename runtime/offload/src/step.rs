//! What an expert cache needs to know about the scheduler's steps.

use std::collections::BTreeSet;
use std::ops::Range;

use laneway_core::plan::lending::Lending;
use laneway_core::{RequestId, Rows, Staging, Step};

/// What one stage's expert cache needs to know about a step.
#[derive(Clone, Debug)]
pub struct StageStep {
    /// The step's height.
    pub rows: Rows,
    /// The layers with experts that the step runs. If it runs only dense layers, the range is empty
    /// and starts at the next layer that has experts.
    pub layers: Range<u32>,
    /// How many expert slots the scheduler has lent to a read. With `None`, as outside an engine, a
    /// read borrows what it needs.
    pub loan: Option<u32>,
    /// Set if the step is a slice of a read by layers.
    pub staging: Option<Staging>,
}

impl StageStep {
    /// A step outside any engine, through all of a stage's `layers` layers with experts.
    pub fn whole(rows: Rows, layers: usize) -> Self {
        Self { rows, layers: 0..layers as u32, loan: None, staging: None }
    }

    /// The fewest expert slots that this step can borrow, if it is a read.
    pub fn least_loan(&self, lending: &Lending) -> u32 {
        lending.loan(self.rows).saturating_add(self.staging.map_or(0, |_| lending.staging_slots()))
    }

    /// Whether a stage keeps `step`'s loan past the fence. A read by layers keeps its loan until it
    /// has finished the stage's last layer, which is the model's layer `stage_end - 1`.
    pub fn keeps_loan(step: &Step, stage_end: u32) -> bool {
        step.staging.is_some_and(|staging| !staging.ends_layer || step.layers.end < stage_end)
    }
}

/// How a step gets the experts that the cache doesn't hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// Each layer waits for its routes, and uploads only the absent experts that rows are routed
    /// to.
    Routed,
    /// All absent experts are uploaded in order, through the lane's ring of expert slots. A tall
    /// read needs nearly all of them anyway, and without a wait for the routes they can be uploaded
    /// while attention runs.
    StreamAll,
    /// All of a layer's absent experts are uploaded into borrowed expert slots, the staging area,
    /// and stay there until the layer's last slice has run.
    ByLayers,
}

/// The requests whose reads have begun and not ended.
///
/// The caches are [refilled](crate::CacheState::refill) only while no read is unfinished. Otherwise
/// the loan for a read's next chunk would evict the experts that had just been uploaded.
#[derive(Debug, Default)]
pub struct UnfinishedReads(BTreeSet<RequestId>);

impl UnfinishedReads {
    /// Notes that a step of the read lane is starting. The caller must stop any refill.
    pub fn begin(&mut self, step: &Step) {
        self.0.extend(step.pieces.iter().map(|piece| piece.id));
    }

    /// Forgets the reads that `step` has finished. Returns whether they were the last, so that the
    /// expert caches should start to refill.
    pub fn end(&mut self, step: &Step) -> bool {
        step.sampled().fold(false, |is_last, piece| self.release(piece.id) | is_last)
    }

    /// Forgets a request that has left. Returns whether the expert cache's refill should start,
    /// because this was the last unfinished read.
    pub fn release(&mut self, request: RequestId) -> bool {
        self.0.remove(&request) && self.is_empty()
    }

    /// Whether every read that has begun has also ended, so that the expert caches may be refilled.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
