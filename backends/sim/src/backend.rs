//! The simulated back end.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use laneway_engine::{
    Backend, Capabilities, Clock, CostModel, Fault, LinearCosts, Request, Step, Token, TokenId,
    async_trait,
};

use crate::model::{self, Model};
use crate::{Deadlock, VirtualClock};

/// A back end whose steps take virtual time. Its clones are the same device.
#[derive(Clone)]
pub struct Sim {
    capabilities: Capabilities,
    costs: Arc<dyn CostModel>,
    virtual_clock: VirtualClock,
    clock: Arc<dyn Clock>,
    model: Arc<Mutex<Model>>,
}

impl Sim {
    /// A device that can do what `capabilities` say, at [`LinearCosts::default`].
    pub fn new(capabilities: Capabilities) -> Self {
        let (costs, virtual_clock) = (Arc::new(LinearCosts::default()), VirtualClock::default());
        let clock = Arc::new(virtual_clock.clone());
        Self { capabilities, costs, virtual_clock, clock, model: Arc::default() }
    }

    /// Sets how long its steps take.
    #[must_use]
    pub fn with_costs(self, costs: impl CostModel + 'static) -> Self {
        Self { costs: Arc::new(costs), ..self }
    }

    /// Has its steps take their time on another clock, so that it can run on any executor.
    #[must_use]
    pub fn with_clock(self, clock: impl Clock) -> Self {
        Self { clock: Arc::new(clock), ..self }
    }

    /// The tokens that `request` must get, under any policy.
    pub fn answer(&self, request: &Request) -> Vec<TokenId> {
        model::answer(&self.capabilities, request)
    }

    /// Resolves when `span` has passed on its clock.
    pub fn sleep(&self, span: Duration) -> impl Future<Output = ()> + use<> {
        self.clock.sleep_until(self.clock.now() + span)
    }

    /// Runs `future`, which holds the driver and its callers, in virtual time.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> Result<T, Deadlock> {
        self.virtual_clock.block_on(future)
    }
}

#[async_trait]
impl Backend for Sim {
    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    async fn run(&self, step: Arc<Step>) -> Result<Vec<Token>, Fault> {
        self.sleep(self.costs.predict(&step.work)).await;
        let mut model = self.model.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(model.run(&self.capabilities, &step))
    }

    fn costs(&self) -> Arc<dyn CostModel> {
        self.costs.clone()
    }

    fn clock(&self) -> Arc<dyn Clock> {
        self.clock.clone()
    }
}

impl std::fmt::Debug for Sim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sim").field("capabilities", &self.capabilities).finish_non_exhaustive()
    }
}
