//! Setting an engine up.

use std::fmt;
use std::sync::Arc;

use laneway_core::{NoRoom, Observer, Rules, Scheduler, Settings};

use crate::inbox::Inbox;
use crate::report::Reporter;
use crate::{Backend, Clock, Driver, Engine};

/// An [`Engine`]'s settings.
#[must_use]
pub struct Builder {
    backend: Arc<dyn Backend>,
    policy: Rules,
    settings: Settings,
    observers: Vec<Box<dyn Observer>>,
    clock: Option<Arc<dyn Clock>>,
    queue: usize,
    buffer: usize,
}

impl Builder {
    pub(crate) fn new(backend: Arc<dyn Backend>) -> Self {
        let (policy, settings, observers, clock) = Default::default();
        Self { backend, policy, settings, observers, clock, queue: 65_536, buffer: 256 }
    }

    /// Sets the policy. Without one it is first come, first served, and streams wait for reads.
    pub fn policy(self, policy: impl Into<Rules>) -> Self {
        Self { policy: policy.into(), ..self }
    }

    /// Sets how far the guard lets a policy go.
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

    /// Sets how many requests may be live beyond those that have slots. The default is 65,536.
    pub fn queue(self, queue: usize) -> Self {
        Self { queue, ..self }
    }

    /// Sets how many tokens may wait for their caller before its stream stalls. The default is 256,
    /// and the least is 1.
    pub fn buffer(self, tokens: usize) -> Self {
        Self { buffer: tokens.max(1), ..self }
    }

    /// Makes the engine, and the driver that must be polled for anything to happen.
    pub fn build(self) -> Result<(Engine, Driver), NoRoom> {
        let Self { backend, policy, settings, observers, clock, queue, buffer } = self;
        let capabilities = backend.capabilities();
        let mut scheduler =
            Scheduler::new(capabilities.clone(), backend.costs(), policy, settings)?;
        let reporter = Reporter::new(scheduler.view());
        scheduler.observe(Box::new(reporter.clone()));
        observers.into_iter().for_each(|observer| scheduler.observe(observer));

        let inbox = Arc::new(Inbox::new(capabilities.slots as usize, queue));
        let clock = clock.unwrap_or_else(|| backend.clock());
        let engine = Engine::new(capabilities, inbox.clone(), reporter, buffer);
        Ok((engine, Driver::new(scheduler, backend, clock, inbox)))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("policy", &self.policy).finish_non_exhaustive()
    }
}
