//! The trait through which the engine runs steps on a model, a simulator or anything else.

use std::sync::Arc;

use async_trait::async_trait;
use laneway_core::{
    Bytes, Capabilities, CostModel, ExpertCounts, Fault, LinearCosts, RequestId, Sampled, Step,
};

use crate::{Clock, SystemClock};

/// Runs steps. For a model that is one blocking function, [`Adapter`](crate::Adapter) implements
/// this trait.
///
/// The engine starts a step only within the declared [`Capabilities`]: at most one read and
/// `batch_groups` decode steps at once, and with [`Lanes::Shared`](laneway_core::Lanes) never a
/// read and a decode together. A request is in at most one step in flight.
///
/// The futures are polled on the host's executor, so they must not block: do the work on a thread
/// of your own. If the driver is dropped, the futures are dropped early, so work that is still
/// running must own all the memory that it uses.
///
/// A back end in a `Box` or an `Arc` is one too, so it can be chosen at run time, or be shared with
/// code that inspects it.
#[async_trait]
#[auto_impl::auto_impl(Arc, Box)]
pub trait Backend: Send + Sync + 'static {
    /// The back end's sizes and abilities. The engine asks once.
    fn capabilities(&self) -> Capabilities;

    /// Runs `step`, and resolves at its fence: when nothing touches the step's KV pages, states or
    /// hidden buffer any more, even if the step failed. Returns one result for each of
    /// [`Step::sampled`], in that order, as [`Sampler::sample_piece`](crate::Sampler::sample_piece)
    /// makes them.
    ///
    /// A back end that declares `recurrence` follows each piece's
    /// [`StateAccess`](laneway_core::StateAccess), in each of the step's layers. A step that fails
    /// may leave anything in the states that it writes, but must not change any other.
    ///
    /// A back end that declares `max_guesses` also gets decode pieces with guesses. It returns one
    /// result for the piece's first row and one for each guess's row, as
    /// [`Sampler::sample_row`](crate::Sampler::sample_row) makes them. The engine decides which to
    /// keep, and later steps overwrite the positions of rejected guesses.
    ///
    /// A back end that declares `scores_prompts` then adds one result for each of [`Step::scored`],
    /// from [`Sampler::score`](crate::Sampler::score).
    async fn run(&self, step: Arc<Step>) -> Result<Vec<Sampled>, Fault>;

    /// Sizes the slots of each stage's [upload ring](crate::UploadRing).
    ///
    /// Called before the first step and whenever the sizes change, always with no step in flight.
    /// After a failure the rings must be no smaller than they were.
    async fn reserve(&self, slot_sizes: &[Bytes]) -> Result<(), Fault> {
        let _ = slot_sizes;
        Ok(())
    }

    /// Says that any state that the back end keeps for `request` can be freed. The request has
    /// ended, or was preempted and will be read again from the start.
    fn release(&self, request: RequestId) {
        let _ = request;
    }

    /// The host memory that the process can have beyond what this back end takes, if that is known.
    /// The default [memory for requests](crate::Builder::request_memory) keeps within it.
    fn spare_memory(&self) -> Option<Bytes> {
        None
    }

    /// What the back end's expert caches have done so far, if it has any. Only a calibration asks.
    fn expert_counts(&self) -> Option<ExpertCounts> {
        None
    }

    /// The back end's estimate of how long steps take.
    fn costs(&self) -> Arc<dyn CostModel> {
        Arc::new(LinearCosts::default())
    }

    /// The clock by which steps are timed. A simulated back end returns a virtual one.
    fn clock(&self) -> Arc<dyn Clock> {
        Arc::new(SystemClock::new())
    }
}
