//! The simulated back end.

use std::sync::Arc;
use std::time::Duration;

use laneway_core::{
    Bytes, Capabilities, CostModel, ExpertCounts, Fault, Request, RequestId, Step, StepId, Time,
    Token, TokenId,
};
use laneway_engine::{Backend, Clock, Sampled, async_trait};
use parking_lot::{Mutex, MutexGuard};

use crate::device::Device;
use crate::setup::{Scrutiny, Setup};
use crate::{Bug, Deadlock, Experts, Mishap, Profile, Tally, Violation, VirtualClock, model};

/// A back end whose steps take virtual time. Clones share one simulated device.
#[derive(Clone)]
pub struct Sim {
    setup: Arc<Setup>,
    virtual_clock: VirtualClock,
    clock: Arc<dyn Clock>,
    device: Arc<Mutex<Device>>,
}

impl Sim {
    /// A device that can do what `capabilities` say, at the speed of
    /// [`LinearCosts::default`](laneway_core::LinearCosts). Uploads and allocations take no time,
    /// and the lanes don't slow each other down.
    pub fn new(capabilities: Capabilities) -> Self {
        let (setup, virtual_clock) = (Arc::new(Setup::new(capabilities)), VirtualClock::default());
        let (clock, device) = (Arc::new(virtual_clock.clone()), Device::new(&setup));
        Self { setup, virtual_clock, clock, device: Arc::new(Mutex::new(device)) }
    }

    /// The machine that `profile` describes.
    pub fn from_profile(profile: &Profile) -> Self {
        let sim = Self::new(profile.capabilities()).with(|setup| setup.speeds = profile.speeds());
        profile.experts().into_iter().fold(sim, Self::with_experts)
    }

    /// Sets the cost model that gives each step's compute time, and that the scheduler is told.
    /// Uploads are timed apart from it.
    #[must_use]
    pub fn with_costs(self, costs: impl CostModel + 'static) -> Self {
        let costs = Arc::new(costs);
        self.with(|Setup { speeds, .. }| {
            (speeds.read.compute, speeds.decode.compute) = (costs.clone(), costs.clone());
            speeds.estimate = costs;
        })
    }

    /// Sets the seed of the steps' jitter, if the profile has any. The default is 0.
    #[must_use]
    pub fn seeded(self, seed: u64) -> Self {
        self.with(|setup| setup.seed = seed)
    }

    /// Times the steps on `clock` instead of the virtual clock, so that the simulator can run on
    /// any executor.
    #[must_use]
    pub fn with_clock(self, clock: impl Clock) -> Self {
        Self { clock: Arc::new(clock), ..self }
    }

    /// Gives the device an expert cache. Steps then upload the experts that the cache lacks.
    #[must_use]
    pub fn with_experts(self, experts: Experts) -> Self {
        let sim = self.with(|setup| setup.set_experts(experts));
        sim.device().cache(&sim.setup, experts);
        sim
    }

    /// Makes the expert caches take their routes from `replay`, and report each upload or other
    /// move to it. Call this before [`with_experts`](Self::with_experts), which fills the caches.
    #[doc(hidden)]
    #[must_use]
    pub fn with_expert_replay(self, replay: Arc<dyn crate::ExpertReplay>) -> Self {
        self.with(|setup| setup.replay = Some(replay))
    }

    /// Adds faults to inject.
    #[must_use]
    pub fn with_mishaps(self, mishaps: impl IntoIterator<Item = Mishap>) -> Self {
        self.with(|setup| setup.mishaps.extend(mishaps))
    }

    /// Plants a bug in the device, to show that a test notices it.
    #[must_use]
    pub fn with_bug(self, bug: Bug) -> Self {
        self.with(|setup| setup.bug = Some(bug))
    }

    /// Checks less in each step, so that a decode step is cheap to simulate however long its
    /// context is. This is meant for long traces.
    ///
    /// Times and tokens stay the same. A read still checks all of its pages, but a stream checks
    /// only its last page and one other, in rotation. A device that declares `max_guesses` still
    /// checks every page.
    #[must_use]
    pub fn spot_checked(self) -> Self {
        self.with(|setup| setup.scrutiny = Scrutiny::Spot)
    }

    /// Checks nothing and computes no answers, for a run in which only the times matter. They stay
    /// the same, but every token is 0.
    #[must_use]
    pub fn unchecked(self) -> Self {
        self.with(|setup| setup.scrutiny = Scrutiny::Unchecked)
    }

    /// The tokens that `request` must get under any policy, unless it has a logits hook.
    pub fn answer(&self, request: &Request) -> Vec<TokenId> {
        self.tokens(Arc::new(request.clone())).collect()
    }

    /// The tokens of [`answer`](Self::answer), as an iterator that computes each token on demand.
    pub fn tokens(&self, request: Arc<Request>) -> impl Iterator<Item = TokenId> + Send + use<> {
        model::answer(self.setup.clone(), request)
    }

    /// The scores that the prompt of `request` must get under any policy. They are made up, but
    /// each depends on all that comes before it.
    pub fn scores(&self, request: &Request) -> Vec<Token> {
        model::scores(&self.setup.capabilities, request)
    }

    /// The first hundred violations: forbidden things that the device did, or was asked to do.
    pub fn violations(&self) -> Vec<Violation> {
        self.device().findings.violations.clone()
    }

    /// How many violations there have been in all.
    pub fn violation_count(&self) -> u64 {
        self.device().findings.count
    }

    /// Counts of the steps, uploads, loans and other events on the device so far.
    pub fn tally(&self) -> Tally {
        self.device().findings.tally
    }

    /// Resolves when `span` has passed on the simulator's clock.
    pub fn sleep(&self, span: Duration) -> impl Future<Output = ()> + use<> {
        self.clock.sleep_until(self.clock.now() + span)
    }

    /// Runs `future`, which must contain both the engine's driver and its callers, to its end in
    /// virtual time.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> Result<T, Deadlock> {
        self.virtual_clock.block_on(future)
    }

    fn with(mut self, change: impl FnOnce(&mut Setup)) -> Self {
        change(Arc::make_mut(&mut self.setup));
        self
    }

    fn device(&self) -> MutexGuard<'_, Device> {
        self.device.lock()
    }

    /// Locks the device, and sets the time and the step that any new violation is recorded with.
    fn device_at(&self, now: Time, step: Option<StepId>) -> MutexGuard<'_, Device> {
        let mut device = self.device();
        (device.findings.now, device.findings.step) = (now, step);
        device
    }
}

/// Takes a step off the device if its future is dropped before the fence.
struct InFlight<'a>(&'a Sim, &'a Step);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.device().retire(&self.0.setup, self.1);
    }
}

#[async_trait]
impl Backend for Sim {
    fn capabilities(&self) -> Capabilities {
        self.setup.capabilities.clone()
    }

    async fn run(&self, step: Arc<Step>) -> Result<Vec<Sampled>, Fault> {
        let mut due = self.device_at(self.clock.now(), Some(step.id)).launch(&self.setup, &step)?;
        let _in_flight = InFlight(self, &step);
        let mut tokens = loop {
            self.clock.sleep_until(due).await;
            let mut device = self.device_at(due, Some(step.id));
            // An allocation may have stalled the device during the sleep above, and so delayed the
            // step's fence.
            match device.pipeline.due(step.id).filter(|&later| later > due) {
                Some(later) => due = later,
                None => break device.land(&self.setup, &step)?,
            }
        };
        model::apply_hooks(&self.setup.capabilities, &step, &mut tokens);
        Ok(tokens)
    }

    async fn reserve(&self, slot_sizes: &[Bytes]) -> Result<(), Fault> {
        let (result, stall) =
            self.device_at(self.clock.now(), None).reserve(&self.setup, slot_sizes);
        self.sleep(stall).await;
        result
    }

    fn release(&self, request: RequestId) {
        self.device_at(self.clock.now(), None).release(&self.setup, request);
    }

    fn expert_counts(&self) -> Option<ExpertCounts> {
        self.device().expert_counts()
    }

    fn costs(&self) -> Arc<dyn CostModel> {
        self.setup.clone()
    }

    fn clock(&self) -> Arc<dyn Clock> {
        self.clock.clone()
    }
}

impl std::fmt::Debug for Sim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sim").field("setup", &self.setup).finish_non_exhaustive()
    }
}
