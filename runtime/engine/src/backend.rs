//! The seam between the scheduler and whatever computes.

use std::sync::Arc;

use async_trait::async_trait;
use laneway_core::{Bytes, Capabilities, CostModel, Fault, LinearCosts, RequestId, Sampled, Step};

use crate::{Clock, SystemClock};

/// Runs steps. For a model that is one blocking function, [`Adapter`](crate::Adapter) writes this.
///
/// The engine starts a step only within the declared [`Capabilities`]: at most one read and
/// `batch_groups` decode steps at once, and with [`Lanes::Shared`](laneway_core::Lanes) never a
/// read and a decode together. A request is in at most one step in flight.
///
/// The futures are polled on the host's executor, so they must not block: do the work on a thread
/// of your own. A future is dropped early only when the driver is, so work that is still running
/// must own all that it points at.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// What it can do. The engine asks once.
    fn capabilities(&self) -> Capabilities;

    /// Runs `step`, and resolves at its fence: when nothing touches its pages or its carry any
    /// more, even if it failed. Returns one result for each of [`Step::sampled`], in that order, as
    /// [`Sampler::sample_piece`](crate::Sampler::sample_piece) makes them.
    ///
    /// A back end that declares `max_guesses` also gets decode pieces with guesses. It returns one
    /// result for the piece's first row and one for each guess's row, as
    /// [`Sampler::sample_row`](crate::Sampler::sample_row) makes them. The engine decides which to
    /// keep, and later steps overwrite the positions of rejected guesses.
    async fn run(&self, step: Arc<Step>) -> Result<Vec<Sampled>, Fault>;

    /// Sizes the slots of each stage's [upload ring](crate::UploadRing).
    ///
    /// Called before the first step and whenever the sizes change, always with no step in flight.
    /// After a failure the rings must be no smaller than they were.
    async fn reserve(&self, slot_sizes: &[Bytes]) -> Result<(), Fault> {
        let _ = slot_sizes;
        Ok(())
    }

    /// Tells a back end that keeps state of its own for each request that this one's is no longer
    /// needed: it has ended, or was preempted and will be read again from the start.
    fn release(&self, request: RequestId) {
        let _ = request;
    }

    /// The host memory that the process can have beyond what this back end takes, if that is known.
    /// The default [memory for requests](crate::Builder::request_memory) keeps within it.
    fn spare_memory(&self) -> Option<Bytes> {
        None
    }

    /// Its estimate of how long steps take.
    fn costs(&self) -> Arc<dyn CostModel> {
        Arc::new(LinearCosts::default())
    }

    /// The clock that its steps take time on.
    fn clock(&self) -> Arc<dyn Clock> {
        Arc::new(SystemClock::new())
    }
}

/// Lets a back end be chosen at run time, or be shared with whoever wants to look at it.
macro_rules! forward {
    ($pointer:ident) => {
        #[async_trait]
        impl<B: Backend + ?Sized> Backend for $pointer<B> {
            fn capabilities(&self) -> Capabilities {
                B::capabilities(self)
            }

            async fn run(&self, step: Arc<Step>) -> Result<Vec<Sampled>, Fault> {
                B::run(self, step).await
            }

            async fn reserve(&self, slot_sizes: &[Bytes]) -> Result<(), Fault> {
                B::reserve(self, slot_sizes).await
            }

            fn release(&self, request: RequestId) {
                B::release(self, request);
            }

            fn spare_memory(&self) -> Option<Bytes> {
                B::spare_memory(self)
            }

            fn costs(&self) -> Arc<dyn CostModel> {
                B::costs(self)
            }

            fn clock(&self) -> Arc<dyn Clock> {
                B::clock(self)
            }
        }
    };
}

forward!(Arc);
forward!(Box);
