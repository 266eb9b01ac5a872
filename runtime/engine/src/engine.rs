//! The handle that requests are submitted to.

use std::convert::Infallible;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{self, Either};
use laneway_core::{Capabilities, Failure, Request, Rules, Settings, Time};

use crate::inbox::{Inbox, Submission};
use crate::meter::Endings;
use crate::span::RequestSpan;
use crate::{
    Backend, Builder, Clock, Error, Health, Place, Read, Report, Room, Shutdown, lock, pipe,
};

/// Takes requests. It is cheap to clone, and its [`Driver`](crate::Driver) does the work.
///
/// ```
/// use futures::{TryStreamExt, executor::block_on, join};
/// use laneway_engine::{Engine, Request, Token, Tokens};
/// # use laneway_engine::{Backend, Capabilities, Fault, Sampled, Step, async_trait};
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
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) name: Arc<str>,
    pub(crate) capabilities: Capabilities,
    pub(crate) settings: Settings,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) report: Arc<Mutex<Report>>,
    pub(crate) endings: Endings,
    /// Resolves when the driver drops the sender.
    pub(crate) stopped: future::Shared<oneshot::Receiver<Infallible>>,
    pub(crate) buffer: usize,
}

impl Engine {
    /// Starts to set up an engine that runs on `backend`.
    pub fn builder(backend: impl Backend) -> Builder {
        Builder::new(Arc::new(backend))
    }

    /// Queues a request, and returns its read. Dropping that cancels it.
    ///
    /// A request that could never run, or that finds the queue full, is refused here. One that the
    /// policy refuses gets its error from the read.
    pub fn submit(&self, request: Request) -> Result<Read, Error> {
        self.enter(request, None)
    }

    /// Is [`submit`](Self::submit), but waits if the queue is full. Callers get room in the order
    /// that they asked, and the wait counts against the request's timeout.
    pub async fn submit_waiting(&self, request: Request) -> Result<Read, Error> {
        let since = self.0.clock.now();
        let place = self.wait_for_place(&request, since).await;
        let place = place.map_err(|error| self.turn_away(error))?;
        place.submit_after(request, self.0.clock.now() - since)
    }

    /// Waits for room in the queue, for a request that is not made yet.
    pub fn room(&self) -> Room {
        Room::new(self.clone())
    }

    /// Is [`room`](Self::room), but fails at once if the queue is full.
    pub fn try_room(&self) -> Result<Place, Error> {
        self.room()
            .now_or_never()
            .unwrap_or(Err(self.inbox().full()))
            .map_err(|it| self.turn_away(it))
    }

    /// Replaces the policy. Live requests go on under the new one from their next step.
    pub fn set_policy(&self, policy: impl Into<Rules>) {
        self.0.inbox.set_policy(policy.into());
    }

    /// Refuses all new requests and those that wait for room, and ends the live ones as `how` says.
    /// An abort may follow a drain. Dropping the last handle drains too.
    pub fn shutdown(&self, how: Shutdown) {
        self.0.inbox.shut_down(how);
    }

    /// Resolves when the driver is dropped, or has finished: every request has ended, and no step
    /// is left on the device.
    pub fn stopped(&self) -> impl Future<Output = ()> + Send + use<> {
        let stopped = self.0.stopped.clone();
        async move {
            let Err(oneshot::Canceled) = stopped.await;
        }
    }

    /// Whether it takes requests. A caller that has heard of a loss or a stop finds it here too.
    pub fn health(&self) -> Health {
        self.0.inbox.health()
    }

    /// What its metrics, spans and log lines call it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The back end's sizes and abilities.
    pub fn capabilities(&self) -> &Capabilities {
        &self.0.capabilities
    }

    /// The settings that it was built with.
    pub fn settings(&self) -> Settings {
        self.0.settings
    }

    /// How things stood after the latest decision, and what the guard has had to do.
    pub fn report(&self) -> Report {
        lock(&self.0.report).clone()
    }

    pub(crate) fn inbox(&self) -> &Inbox {
        &self.0.inbox
    }

    /// Hands a request to the driver. If it holds a place, it has `waited` some time for that.
    pub(crate) fn enter(
        &self,
        mut request: Request,
        waited: Option<Duration>,
    ) -> Result<Read, Error> {
        let Shared { name, capabilities, inbox, buffer, .. } = &*self.0;
        capabilities.fit(&request).map_err(|refusal| self.turn_away(Error::Refused(refusal)))?;
        if request.sampling.temperature > 0.0 {
            request.sampling.seed.get_or_insert_with(|| RandomState::new().hash_one(()));
        }
        let ((caller, pipe), span) =
            (pipe::new(&request, *buffer), RequestSpan::open(name, &request));
        request.timeout = request.timeout.map(|it| it.saturating_sub(waited.unwrap_or_default()));
        let submission = Submission { request: Arc::new(request), caller, span };
        let id =
            inbox.submit(submission, waited.is_some()).map_err(|error| self.turn_away(error))?;
        Ok(Read::new(pipe.connect(id, inbox.clone())))
    }

    async fn wait_for_place(&self, request: &Request, since: Time) -> Result<Place, Error> {
        let Shared { capabilities, clock, .. } = &*self.0;
        capabilities.fit(request).map_err(Error::Refused)?;
        let Some(timeout) = request.timeout else { return self.room().await };
        let expiry = async {
            while clock.now() < since + timeout {
                clock.sleep_until(since + timeout).await;
            }
        };
        match future::select(self.room(), pin!(expiry)).await {
            Either::Left((place, _)) => place,
            Either::Right(_) => Err(Error::Failed(Failure::TimedOut(timeout))),
        }
    }

    /// Counts a request that the driver never sees.
    fn turn_away(&self, error: Error) -> Error {
        tracing::debug!(engine = self.name(), "{error}");
        self.0.endings.count(&error.clone().into(), 1);
        error
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.inbox.shut_down(Shutdown::Drain);
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, health) = (self.name(), self.health());
        f.debug_struct("Engine").field("name", &name).field("health", &health).finish()
    }
}
