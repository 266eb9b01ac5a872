//! The scheduler's state machine. A request passes through these modules in order:
//!
//! | Module | What happens to the request |
//! |---|---|
//! | [`arrive`] | It is checked and queued |
//! | [`admit`] | It gets a slot and pages, which [`displace`] may take from others |
//! | [`cut`] | Its prompt is cut into read (prefill) steps, and later its rows join decode steps |
//! | [`run`] | A step is launched on one of the two lanes |
//! | [`fence`] | The step is done, and its progress and tokens are committed |
//! | [`end`] | It ends, exactly once, and its memory is freed |
//!
//! What the scheduler remembers is split among the types in [`state`] and
//! [`SequenceMemory`](crate::memory::SequenceMemory), each with private fields. The code that only
//! plans or explains sees them through a read-only [`Context`].

mod admit;
mod arrive;
mod context;
mod cut;
mod displace;
mod end;
mod explain;
mod fence;
mod outbox;
mod run;
mod state;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use context::Context;
use outbox::Outbox;
pub use outbox::{Change, Order};
pub(crate) use state::Tiles;
use state::{DecodeLane, IdleWatch, ReadLane, Rings, TileEncoder, WaitQueue};

use crate::memory::Scope;
use crate::policy::Evaluator;
use crate::{
    Capabilities, CostModel, Event, Fault, Job, Observer, Offence, Request, RequestId, Rules, Time,
    View, Wait,
};

/// The least time between two wake-ups that a policy asks for, so that it can't spin the driver.
const FINEST_TIMER: Duration = Duration::from_micros(100);

/// Decides which requests compute when, on a policy's advice.
///
/// An engine drives it; use it directly only to study decisions without running them. In each
/// round, call [`advance`](Self::advance), report what has happened since the last round, call
/// [`decide`](Self::decide), and carry out each [`order`](Self::order). Calls about a request that
/// has ended are ignored.
#[derive(derive_more::Debug)]
#[debug("Scheduler {{ view: {view:?}, .. }}")]
pub struct Scheduler {
    view: View,
    policy: Evaluator,
    outbox: Outbox,
    queue: WaitQueue,
    read_lane: ReadLane,
    decode_lane: DecodeLane,
    tiles: TileEncoder,
    rings: Rings,
    idle: IdleWatch,
    timeouts: BTreeSet<(Time, RequestId)>,
    /// Set once the back end is lost. Every later request fails with it.
    lost: Option<Fault>,
    settings: Settings,
}

/// How far the guard lets a policy go, and whether tenants share the caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_setters::Setters)]
#[non_exhaustive]
pub struct Settings {
    /// How many later arrivals may overtake a request that makes no progress. The request is then
    /// served first, as soon as no rule defers it. The default is 1,024.
    pub patience: u32,
    /// How long a policy may keep putting off work on an idle device before it is ejected. A wait
    /// until a time that a rule has named doesn't count. The default is a minute.
    pub longest_idle: Duration,
    /// Whether observers hear each rule's every opinion, as [`Event::Advised`]. This slows
    /// decisions.
    pub explain: bool,
    /// Whether a request may reuse the pages and encoded tiles of another tenant. The default is
    /// `false`, because a cache hit tells its caller that someone has sent the same prompt.
    pub share_cache: bool,
}

impl Default for Settings {
    fn default() -> Self {
        let longest_idle = Duration::from_secs(60);
        Self { patience: 1024, longest_idle, explain: false, share_cache: false }
    }
}

impl Settings {
    /// Returns a string that is equal for two requests only if their tenants and salts let them
    /// share cached work. Use it to key a cache in front of the engine, as `PictureFile::cached`
    /// does.
    pub fn cache_scope(&self, request: &Request) -> String {
        format!("{:?}", Scope::of(request, self.share_cache))
    }
}

/// A back end has declared a size of zero, so that nothing could run on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("nothing can run on this back end: it declares {0} as 0")]
pub struct ZeroCapacity(&'static str);

impl Scheduler {
    /// An idle scheduler, at time zero.
    pub fn new(
        capabilities: Capabilities,
        costs: Arc<dyn CostModel>,
        policy: impl Into<Rules>,
        settings: Settings,
    ) -> Result<Self, ZeroCapacity> {
        if let Some(size) = capabilities.zero_size() {
            return Err(ZeroCapacity(size));
        }
        let mut view = View::new(capabilities, costs, settings.share_cache);
        Ok(Self {
            policy: Evaluator::new(policy.into(), settings.explain),
            outbox: Outbox::default(),
            queue: WaitQueue::new(settings.patience),
            read_lane: ReadLane::new(&mut view),
            decode_lane: DecodeLane::default(),
            tiles: TileEncoder::new(&view.capabilities, settings.share_cache),
            rings: Rings::default(),
            idle: IdleWatch::default(),
            timeouts: BTreeSet::new(),
            lost: None,
            settings,
            view,
        })
    }

    /// Has `observer` hear every event from now on.
    pub fn observe(&mut self, observer: Box<dyn Observer>) {
        self.outbox.add_observer(observer);
    }

    /// The scheduler's state, as rules see it.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// Admits every request and launches every step that can start now. Returns when to decide
    /// again, if nothing happens before then.
    pub fn decide(&mut self) -> Option<Time> {
        // If the policy does something that gets it ejected, the next time round this loop replaces
        // it and decides again.
        loop {
            if self.policy.offence().is_some() {
                self.set_policy(Rules::default());
            }
            self.idle.take_reason();
            self.queue.release_held();
            for correction in self.rings.size(&self.view, &self.policy) {
                self.tell(Event::Corrected(&correction));
            }
            if self.grow_streams() {
                self.admit();
            }
            // Set aside the idle reasons that admission's deferrals gave. A time that a rule named
            // for a queued request must not excuse holding back a request that has a slot.
            let deferrals = self.idle.take_reason();
            while self.rings.are_ready() && self.launch_next() {}
            self.idle.fall_back_on(deferrals);
            self.rings.order_growth(&self.view, &mut self.outbox);
            self.regroup();
            self.judge_idleness();
            if self.policy.offence().is_none() {
                break;
            }
        }
        self.decode_lane.drop_spare_handles();
        let timeout = self.timeouts.first().map(|&(time, _)| time);
        let timers = [self.policy_timer(), timeout, self.view.memory.next_pin_expiry()];
        let wake = timers.into_iter().flatten().min().filter(|&time| time != Time::NEVER);
        self.tell(Event::Decided { wake, reserving: self.rings.are_growing() });
        wake
    }

    /// Takes the oldest order that has not been carried out.
    #[inline]
    pub fn order(&mut self) -> Option<Order> {
        self.outbox.pop()
    }

    /// What a request waits for after the latest decision, unless it is in a step or has ended.
    ///
    /// Finding the rule behind a wait puts more questions to the policy.
    pub fn wait(&self, id: RequestId) -> Option<Wait> {
        self.waits()(id)
    }

    /// Returns a function that does what [`wait`](Self::wait) does, and is quicker for many
    /// requests.
    pub fn waits(&self) -> impl Fn(RequestId) -> Option<Wait> {
        let explainer = explain::Explainer::new(self.context());
        move |id| explainer.wait(id)
    }

    /// The rule that says how a request's read shares the device with the streams, if any does.
    pub fn sharing_rule(&self, read: RequestId) -> Option<Arc<str>> {
        explain::share_rule(self.context(), self.view.job(read)?)
    }

    /// Replaces the policy. Live requests go on under the new one from their next step.
    pub fn set_policy(&mut self, policy: impl Into<Rules>) {
        if let Some(ejection) = self.policy.offence().cloned() {
            self.tell(Event::Ejected(&ejection));
        }
        self.policy = Evaluator::new(policy.into(), self.settings.explain);
        self.rings.reconsider();
        self.queue.unblock();
        self.idle.end_spell();
        self.view.deferrals.clear();
        let arrivals = self.view.jobs().map(Event::Arrived);
        for event in arrivals.chain(self.view.running().map(Event::Admitted)) {
            self.policy.observe(&self.view, &event);
        }
        // The old policy's reviews mean nothing to the new one, which may want its own. Borrowing
        // each request also marks it as changed, which files the queue under the new policy's order.
        for id in self.view.jobs().map(|job| job.id).collect::<Vec<_>>() {
            self.queue.set_review(&mut self.view.jobs[id], None);
            if !self.view.jobs[id].has_run {
                self.may_start(id);
            }
        }
    }

    /// When the policy wants to be asked again.
    fn policy_timer(&self) -> Option<Time> {
        let time = self.queue.next_review().into_iter().chain(self.idle.named_time()).min()?;
        Some(time.max(self.view.now + FINEST_TIMER))
    }

    /// Records an offence if the policy has left the device idle with work for too long.
    fn judge_idleness(&mut self) {
        let (view, timer) = (&self.view, self.policy_timer());
        let has_work = view.jobs().len() > view.jobs.stalled.ids().len();
        if !(has_work && view.flights.is_empty() && self.rings.are_ready()) {
            self.idle.end_spell();
        } else if let Some(rule) = self.idle.hung_rule(view, timer, self.settings.longest_idle) {
            self.policy.accuse(rule, Offence::Idled);
        }
    }

    fn context(&self) -> Context<'_> {
        let Self { view, policy, queue, read_lane, decode_lane, tiles, .. } = self;
        Context { view, policy, queue, read_lane, decode_lane, tiles }
    }

    fn tell(&mut self, event: Event<'_>) {
        self.outbox.tell(&mut self.policy, &self.view, event);
    }

    fn tell_of(&mut self, id: RequestId, event: impl FnOnce(&Job) -> Event<'_>) {
        self.outbox.tell(&mut self.policy, &self.view, event(&self.view.jobs[id]));
    }
}
