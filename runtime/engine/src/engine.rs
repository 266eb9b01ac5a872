//! The handle that requests are submitted to.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use laneway_core::{Capabilities, Request, Rules};

use crate::inbox::Inbox;
use crate::report::Reporter;
use crate::{Backend, Builder, Error, Read, Report, pipe};

/// Takes requests. It is cheap to clone, and its [`Driver`](crate::Driver) does the work.
///
/// ```
/// use futures::{TryStreamExt, executor::block_on, join};
/// use laneway_engine::{Engine, Request, Token, Tokens};
/// # use laneway_engine::{Backend, Capabilities, Fault, Step, async_trait};
/// # struct Sevens;
/// # #[async_trait]
/// # impl Backend for Sevens {
/// #     fn capabilities(&self) -> Capabilities { Capabilities::new(100, Tokens(64)) }
/// #     async fn run(&self, step: std::sync::Arc<Step>) -> Result<Vec<Token>, Fault> {
/// #         Ok(step.sampled().map(|_| Token::new(7, 0.0)).collect())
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
#[derive(Clone, Debug)]
pub struct Engine(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    capabilities: Capabilities,
    inbox: Arc<Inbox>,
    reporter: Reporter,
    buffer: usize,
}

impl Engine {
    /// Starts to set up an engine that runs on `backend`.
    pub fn builder(backend: impl Backend) -> Builder {
        Builder::new(Arc::new(backend))
    }

    pub(crate) fn new(
        capabilities: Capabilities,
        inbox: Arc<Inbox>,
        reporter: Reporter,
        buffer: usize,
    ) -> Self {
        Self(Arc::new(Shared { capabilities, inbox, reporter, buffer }))
    }

    /// Queues a request, and returns its read. Dropping that cancels it.
    ///
    /// A request that could never run, or that finds the queue full, is refused here. One that the
    /// policy refuses gets its error from the read.
    pub fn submit(&self, mut request: Request) -> Result<Read, Error> {
        let Shared { capabilities, inbox, buffer, .. } = &*self.0;
        capabilities.fit(&request).map_err(Error::Refused)?;
        if request.sampling.temperature > 0.0 {
            request.sampling.seed.get_or_insert_with(|| RandomState::new().hash_one(()));
        }
        let (sender, pipe) = pipe::new(request.prompt_len(), *buffer);
        let id = inbox.submit(Arc::new(request), sender)?;
        Ok(Read::new(pipe.connect(id, inbox.clone())))
    }

    /// Replaces the policy. Live requests go on under the new one from their next step.
    pub fn set_policy(&self, policy: impl Into<Rules>) {
        self.0.inbox.set_policy(policy.into());
    }

    /// The back end's sizes and abilities.
    pub fn capabilities(&self) -> &Capabilities {
        &self.0.capabilities
    }

    /// How things stood after the latest decision, and what the guard has had to do.
    pub fn report(&self) -> Report {
        self.0.reporter.report()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.inbox.hang_up();
    }
}
