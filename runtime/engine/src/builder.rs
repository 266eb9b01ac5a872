//! Setting an engine up.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::FutureExt;
use futures::channel::oneshot;
use laneway_core::{Bytes, Observer, Rules, Scheduler, Settings, ZeroCapacity};

use crate::budget::Budget;
use crate::driver::Inspector;
use crate::engine::Shared;
use crate::inbox::Inbox;
use crate::meter::{self, Endings, Meter, Registry, SharedRecorder};
use crate::report::Reporter;
use crate::{Backend, Clock, Driver, Engine, Guesser};

/// How many engines without a name this process has built.
static UNNAMED: AtomicU64 = AtomicU64::new(0);

/// An [`Engine`]'s settings.
#[derive(derive_more::Debug)]
#[debug("Builder {{ policy: {policy:?}, .. }}")]
#[must_use]
pub struct Builder {
    backend: Arc<dyn Backend>,
    policy: Rules,
    settings: Settings,
    observers: Vec<Box<dyn Observer>>,
    clock: Option<Arc<dyn Clock>>,
    guesser: Option<Arc<dyn Guesser>>,
    inspector: Option<Inspector>,
    name: Option<Arc<str>>,
    recorder: Option<SharedRecorder>,
    queue: usize,
    buffer: usize,
    request_memory: Bytes,
}

impl Builder {
    pub(crate) fn new(backend: Arc<dyn Backend>) -> Self {
        let (policy, settings, observers, clock, name, recorder) = Default::default();
        // A third of the spare memory is left for the allocator's overhead, the caches and the
        // host.
        let affordable = backend.spare_memory().map_or(Bytes::MAX, |spare| Bytes(spare.0 / 3 * 2));
        Self {
            backend,
            policy,
            settings,
            observers,
            clock,
            guesser: None,
            inspector: None,
            name,
            recorder,
            queue: 65_536,
            buffer: 256,
            request_memory: affordable.clamp(Bytes(128 << 20), Bytes(1 << 30)),
        }
    }

    /// Sets the policy. Without one, requests are served in order of arrival, and streams wait for
    /// reads.
    pub fn policy(self, policy: impl Into<Rules>) -> Self {
        Self { policy: policy.into(), ..self }
    }

    /// Sets how far the guard lets a policy go, and whether tenants share the caches.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Adds an observer, which hears every event.
    pub fn observer(mut self, observer: impl Observer) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// Sets the clock, in place of the back end's.
    pub fn clock(self, clock: impl Clock) -> Self {
        Self { clock: Some(Arc::new(clock)), ..self }
    }

    /// Sets where guesses come from. They are used only on a back end that declares `max_guesses`.
    #[doc(hidden)]
    pub fn guesser(self, guesser: impl Guesser) -> Self {
        Self { guesser: Some(Arc::new(guesser)), ..self }
    }

    /// Has `inspect` look at the scheduler after each decision. The test kit uses this to ask why
    /// requests wait.
    #[doc(hidden)]
    pub fn inspector(self, inspect: impl FnMut(&Scheduler) + Send + 'static) -> Self {
        Self { inspector: Some(Box::new(inspect)), ..self }
    }

    /// Sets the engine's name in metrics, spans and log lines. Unnamed engines are numbered from
    /// `0`.
    pub fn name(self, name: impl Into<Arc<str>>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Sends the engine's metrics to `recorder`. By default they go to the global recorder that is
    /// installed when the engine is built.
    pub fn recorder(self, recorder: impl metrics::Recorder + Send + Sync + 'static) -> Self {
        Self { recorder: Some(Arc::new(recorder)), ..self }
    }

    /// Sets how many requests may be live beyond those that have slots. The default is 65,536.
    pub fn queue(self, queue: usize) -> Self {
        Self { queue, ..self }
    }

    /// Sets how many tokens may wait for their caller before its stream stalls. The default is 256,
    /// and the least is 1.
    pub fn buffer(self, tokens: usize) -> Self {
        Self { buffer: tokens.max(1), ..self }
    }

    /// Sets the budget for all that requests hold outside the KV pool: bodies, text that is being
    /// tokenised, pixels, prompts in the queue, and answers that have not been read. The default is
    /// 1 GiB, or two thirds of [`Backend::spare_memory`] if that is less, but at least 128 MiB.
    ///
    /// Memory is charged before it is allocated. A request that finds the budget full waits or is
    /// refused, and a request that needs over three quarters of the budget at once is always
    /// refused.
    pub fn request_memory(self, budget: Bytes) -> Self {
        Self { request_memory: budget, ..self }
    }

    /// Makes the engine, and the driver that must be polled for anything to happen.
    pub fn build(self) -> Result<(Engine, Driver), ZeroCapacity> {
        let Self { backend, settings, request_memory, .. } = self;
        let capabilities = backend.capabilities();
        let mut scheduler =
            Scheduler::new(capabilities.clone(), backend.costs(), self.policy, settings)?;

        let unnamed = || UNNAMED.fetch_add(1, Ordering::Relaxed).to_string().into();
        let name = self.name.unwrap_or_else(unnamed);
        let registry = Registry::new(name.clone(), self.recorder);
        let waiting = meter::waiting_gauge(&registry);
        let charged = meter::budget_gauge(&registry, request_memory);
        let (running, stopped) = oneshot::channel();
        let shared = Shared {
            inbox: Arc::new(Inbox::new(capabilities.slots as usize, self.queue, waiting)),
            budget: Arc::new(Budget::new(request_memory, charged)),
            clock: self.clock.unwrap_or_else(|| backend.clock()),
            report: Arc::default(),
            endings: Endings::new(&registry),
            stopped: stopped.shared(),
            buffer: self.buffer,
            name,
            capabilities,
            settings,
        };
        scheduler.observe(Box::new(Reporter::new(&shared, scheduler.view())));
        scheduler.observe(Box::new(Meter::new(registry, shared.endings.clone(), scheduler.view())));
        self.observers.into_iter().for_each(|observer| scheduler.observe(observer));
        let driver =
            Driver::new(scheduler, backend, self.guesser, self.inspector, &shared, running);
        Ok((Engine(Arc::new(shared)), driver))
    }
}
