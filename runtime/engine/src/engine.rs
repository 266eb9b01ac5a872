//! The handle that requests are submitted to.

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future;
use laneway_core::{Capabilities, Refusal, Request, Rules, Settings};
use parking_lot::Mutex;

use crate::budget::{Account, Budget};
use crate::footprint::{self, Footprint};
use crate::inbox::{Inbox, Permit, Submission};
use crate::meter::Endings;
use crate::output::Sender;
use crate::span::RequestSpan;
use crate::{
    Arrival, Backend, Builder, Charge, Clock, Error, Health, Place, Read, ReadHandle, Report, Room,
    Shutdown,
};

/// The handle that takes requests. It is cheap to clone, and its [`Driver`](crate::Driver) does the
/// work.
///
/// ```
/// use futures::{TryStreamExt, executor::block_on, join};
/// use laneway_core::{Request, Token, Tokens};
/// use laneway_engine::Engine;
/// # use laneway_core::{Capabilities, Fault, Step};
/// # use laneway_engine::{Backend, Sampled, async_trait};
/// # struct Sevens;
/// # #[async_trait]
/// # impl Backend for Sevens {
/// #     fn capabilities(&self) -> Capabilities { Capabilities::new(100, Tokens(64)) }
/// #     async fn run(&self, step: std::sync::Arc<Step>) -> Result<Vec<Sampled>, Fault> {
/// #         Ok(step.sampled().map(|_| Ok(Token::new(7, 0.0))).collect())
/// #     }
/// # }
/// # let backend = Sevens;
///
/// let (engine, driver) = Engine::builder(backend).build()?;
/// let client = async move {
///     let read = engine.submit(Request::new([1, 2, 3]).max_tokens(Tokens(4)))?;
///     let decode = read.await?;
///     decode.try_collect::<Vec<Token>>().await
/// };
/// let (answer, ()) = block_on(async { join!(client, driver) });
/// assert_eq!(answer?.len(), 4);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Engine {{ name: {:?}, health: {:?} }}", self.name(), self.health())]
pub struct Engine(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) name: Arc<str>,
    pub(crate) capabilities: Capabilities,
    pub(crate) settings: Settings,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) report: Arc<Mutex<Report>>,
    pub(crate) endings: Endings,
    /// Resolves when the driver stops, by dropping its end of the channel.
    pub(crate) stopped: future::Shared<oneshot::Receiver<Infallible>>,
    /// How many tokens a request's output buffer holds.
    pub(crate) buffer: usize,
}

impl Engine {
    /// Starts to set up an engine that runs on `backend`.
    pub fn builder(backend: impl Backend) -> Builder {
        Builder::new(Arc::new(backend))
    }

    /// Queues a request, and returns its read. Dropping the read cancels the request.
    ///
    /// A request that could never run, or that finds the queue or the [memory for
    /// requests](Builder::request_memory) full, is refused here. If the policy refuses a request,
    /// the error comes from the read.
    pub fn submit(&self, request: Request) -> Result<Read, Error> {
        self.enter_unpaid(request, Permit::default())
    }

    /// Like [`submit`](Self::submit), but waits if the queue or the memory for requests is full.
    /// Callers get places in the order that they asked, and the wait counts against the request's
    /// timeout.
    pub async fn submit_waiting(&self, request: Request) -> Result<Read, Error> {
        let footprint = self.check(&request)?;
        let mut arrival = self.arrive();
        arrival.describe(&request);
        let place = arrival.within(self.room()).await?;
        place.map_err(|error| self.reject(error))?.hand_to(&mut arrival);
        arrival.prepay_bytes(footprint.total()).await?;
        arrival.enter(request, footprint)
    }

    /// Announces a request whose prompt is still being received or tokenised, and starts its clock.
    pub fn arrive(&self) -> Arrival {
        Arrival::new(self.clone())
    }

    /// Waits for a free place in the queue. The caller can make its request afterwards, and submit
    /// it through that place.
    pub fn room(&self) -> Room {
        Room::new(self.clone())
    }

    /// Like [`room`](Self::room), but fails at once if the queue is full.
    pub fn try_room(&self) -> Result<Place, Error> {
        self.room().now_or_never().unwrap_or(Err(self.inbox().full())).map_err(|it| self.reject(it))
    }

    /// Replaces the policy. Live requests go on under the new one from their next step.
    pub fn set_policy(&self, policy: impl Into<Rules>) {
        self.0.inbox.set_policy(policy.into());
    }

    /// Refuses all new requests and the callers that wait for room, and ends the live requests as
    /// `how` says. A drain also lets each earlier [`Arrival`] submit and finish. An abort may
    /// follow a drain. Dropping the last handle to the engine drains it too.
    pub fn shutdown(&self, how: Shutdown) {
        self.0.inbox.shut_down(how);
    }

    /// Resolves when the driver is dropped, or has finished: every request has ended, and no step
    /// is left on the device.
    pub fn stopped(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.stopped.clone().map(|Err(oneshot::Canceled)| ())
    }

    /// Whether the engine takes requests. Once a request has failed because the back end was lost
    /// or the driver stopped, this says so too.
    pub fn health(&self) -> Health {
        self.0.inbox.health()
    }

    /// The engine's name in metrics, spans and log lines.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The back end's sizes and abilities.
    pub fn capabilities(&self) -> &Capabilities {
        &self.0.capabilities
    }

    /// The settings that the engine was built with.
    pub fn settings(&self) -> Settings {
        self.0.settings
    }

    /// The engine's load after the latest decision, and what the guard has had to do.
    pub fn report(&self) -> Report {
        let mut report = self.0.report.lock().clone();
        report.waiting += self.0.inbox.arrivals();
        report.request_memory = self.0.budget.used();
        report
    }

    pub(crate) fn inbox(&self) -> &Inbox {
        &self.0.inbox
    }

    /// Refuses `request` if it could never run, and otherwise returns the memory that it will hold.
    pub(crate) fn check(&self, request: &Request) -> Result<Footprint, Error> {
        let Shared { capabilities, budget, buffer, .. } = &*self.0;
        let most = capabilities.fit(request).map_err(|it| self.reject(Error::Refused(it)))?;
        let buffer = footprint::of_buffer(most.get().min(*buffer), request.sampling.top_logprobs);
        let buffer = buffer + footprint::of_scores(request);
        Ok(Footprint { request: footprint::of_request(request, capabilities, budget), buffer })
    }

    /// Checks and submits a request whose memory has not been set aside beforehand.
    pub(crate) fn enter_unpaid(&self, request: Request, permit: Permit) -> Result<Read, Error> {
        let footprint = self.check(&request)?;
        let mut nothing = Account::open(self.0.budget.clone()).empty(None);
        self.enter(request, footprint, permit, &mut nothing)
    }

    /// Hands a checked request to the driver. Its memory comes out of `prepaid` first, and then out
    /// of the budget.
    pub(crate) fn enter(
        &self,
        mut request: Request,
        footprint: Footprint,
        permit: Permit,
        prepaid: &mut Charge,
    ) -> Result<Read, Error> {
        let Shared { name, inbox, buffer, .. } = &*self.0;
        prepaid.grow_to(footprint.total()).map_err(|error| self.reject(error))?;
        if request.sampling.temperature > 0.0 {
            request.sampling.seed.get_or_insert_with(|| RandomState::new().hash_one(()));
        }
        if request.only_scores() {
            // The token that ends the read is thrown away, so nothing about it may show.
            (request.stop_tokens, request.sampling, request.constraint) = Default::default();
        }
        let (held, buffered) = (prepaid.split(footprint.request), prepaid.split(footprint.buffer));
        let sender = Sender::new(&request, *buffer, held, buffered);
        let (output, span) = (sender.output().clone(), RequestSpan::open(name, &request));
        if let Some(constraint) = &mut request.constraint {
            // Clones of a request share their constraint, and each must move through its own answer.
            *constraint = constraint.fork();
        }
        let submission = Submission { request: Arc::new(request), sender, span };
        let id = inbox.submit(submission, permit).map_err(|error| self.reject(error))?;
        Ok(Read::new(ReadHandle { id, output, inbox: inbox.clone() }))
    }

    /// Logs and counts a request that ends before the driver sees it, and returns its `error`.
    pub(crate) fn reject(&self, error: Error) -> Error {
        tracing::debug!(engine = self.name(), "{error}");
        self.0.endings.count(&error.clone().into(), 1);
        if let Error::Refused(Refusal::QueueFull { .. } | Refusal::OverBudget { .. }) = error {
            self.0.inbox.crowd();
        }
        error
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.inbox.shut_down(Shutdown::Drain);
    }
}
