//! Runs an engine on the back end under test, with a stopped clock and a time limit.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::executor::block_on;
use futures::future::{Either, join, select};
use laneway_core::{
    Bytes, Capabilities, CostModel, Event, Fault, Request, RequestId, Rules, Step, Time, TokenId,
    View,
};
use laneway_engine::{Backend, Clock, Engine, Sampled, Shutdown, SystemClock, async_trait};

use super::Cause;
use crate::clock::ManualClock;

pub(super) struct Harness {
    backend: Box<dyn Backend>,
    /// The capabilities that the engine is told. They may be smaller than the back end's, to make
    /// slots and pages scarce.
    pub(super) capabilities: Capabilities,
    /// Recognises the event that the check is about. The check fails if no such event happens.
    pub(super) situation: fn(&Event<'_>) -> bool,
    /// Requests and their known answers. The harness's guesser takes a stream's guesses from these.
    pub(super) answers: Vec<(Request, Vec<TokenId>)>,
    patience: Duration,
}

impl Harness {
    pub(super) fn new(backend: Box<dyn Backend>, patience: Duration) -> Self {
        let capabilities = backend.capabilities();
        Self { backend, capabilities, situation: |_| true, answers: Vec::new(), patience }
    }

    /// Runs `client` beside the driver, and then waits for the last fence.
    pub(super) fn run<T>(
        mut self,
        policy: Rules,
        client: impl AsyncFnOnce(&Engine) -> Result<T, Cause>,
    ) -> Result<T, Cause> {
        let (situation, patience, arose) = (self.situation, self.patience, Arc::default());
        let seen = Arc::<AtomicBool>::clone(&arose);
        let observer = move |_: &View, event: &Event<'_>| {
            seen.fetch_or(situation(event), Ordering::Relaxed);
        };
        let (answers, vocabulary) =
            (std::mem::take(&mut self.answers), self.capabilities.vocabulary);
        let guesser = move |request: &Arc<Request>, answer: &[TokenId], _| {
            let own = answers.iter().filter(|(asked, _)| asked.prompt == request.prompt);
            let right = own.flat_map(|(_, ids)| ids).zip(0..).skip(answer.len());
            // Every fourth guess is wrong, so that runs end early and rejected rows are
            // overwritten.
            right.map(|(id, at)| (id + u32::from(at % 4 == 3)) % vocabulary).collect()
        };
        let builder = Engine::builder(self).policy(policy).observer(observer).guesser(guesser);
        // Nothing moves this clock, so the back end's speed can't affect the scheduler's decisions.
        let (engine, driver) = builder.clock(ManualClock::default()).build()?;
        let client = async {
            let result = client(&engine).await;
            engine.shutdown(Shutdown::Abort);
            result
        };
        let (clock, mut both) = (SystemClock::new(), pin!(join(client, driver)));
        while clock.now() < Time::ZERO + patience {
            let expiry = clock.sleep_until(Time::ZERO + patience);
            if let Either::Left(((result, ()), _)) = block_on(select(&mut both, expiry)) {
                let result = result?;
                let unseen = || "the suite could not bring this situation about".into();
                return arose.load(Ordering::Relaxed).then_some(result).ok_or_else(unseen);
            }
        }
        Err(format!("it has not finished after {patience:?}").into())
    }
}

#[async_trait]
impl Backend for Harness {
    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    async fn run(&self, step: Arc<Step>) -> Result<Vec<Sampled>, Fault> {
        self.backend.run(step).await
    }

    async fn reserve(&self, slot_sizes: &[Bytes]) -> Result<(), Fault> {
        self.backend.reserve(slot_sizes).await
    }

    fn release(&self, request: RequestId) {
        self.backend.release(request);
    }

    fn costs(&self) -> Arc<dyn CostModel> {
        self.backend.costs()
    }
}
