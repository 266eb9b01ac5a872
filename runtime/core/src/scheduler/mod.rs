//! The state machine: what it is told, what it orders, and the outline of a decision.

mod admission;
mod by_layers;
mod chunk;
mod companions;
mod decode;
mod encode;
mod fence;
mod floor;
mod follow;
mod guard;
mod guesses;
mod idleness;
mod lanes;
mod lead;
mod life;
mod memory;
mod read;
mod ring;
mod room;
mod slice;
mod starvation;
mod wait;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use chunk::Chunks;
use guard::Excuse;
use guesses::Guesses;
use idleness::IdleSpell;
use ring::Ring;

use crate::plan::ledger::Numbers;
use crate::plan::prefix::{Keyer, Scope};
use crate::plan::tiles::TileCache;
use crate::policy::Counsel;
use crate::setters::setters;
use crate::{
    Bytes, Capabilities, CostModel, Ending, Event, Fault, Job, Observer, Piece, Request, RequestId,
    Rules, Step, Time, Token, Tokens, View,
};

/// Decides who computes when, on a policy's advice.
///
/// An engine drives it; use it directly only to study decisions without running them. Each round
/// is [`advance`](Self::advance), whatever has happened since the last, [`decide`](Self::decide),
/// and then each [`order`](Self::order). What is said of a request that has ended is ignored.
pub struct Scheduler {
    view: View,
    counsel: Counsel,
    observers: Vec<Box<dyn Observer>>,
    settings: Settings,
    orders: VecDeque<Order>,
    arrivals: u64,
    steps: u64,
    /// The emptied list of the last decode step. A large one, allocated anew, faults its pages in.
    spare_pieces: Cell<Vec<Piece>>,
    keyer: Keyer,
    guesses: Guesses,
    timeouts: BTreeSet<(Time, RequestId)>,
    reviews: BTreeSet<(Time, RequestId)>,
    /// The head of the queue, if it has no room and nothing has happened that could replace it.
    blocked: Option<RequestId>,
    /// Those that are about to be displaced, and so must join no step.
    held: Vec<RequestId>,
    /// Each request's [`Job::passed_over`], less the passes that came while a rule deferred it.
    passes: BTreeMap<RequestId, u32>,
    starved: BTreeSet<RequestId>,
    /// The running reads that have begun. Each has given way to the one after it.
    begun: Vec<RequestId>,
    chunks: Chunks,
    /// The read by layers that had the lane last, and so still has its experts on the device.
    staged: Option<RequestId>,
    /// The encoder's carries that hold no tile.
    tile_carries: Numbers,
    tile_cache: TileCache,
    /// How many decode steps the streams may take before the next read step.
    turns: u32,
    ring: Ring,
    excuse: Excuse,
    idle: IdleSpell,
    lost: Option<Fault>,
}

/// How far the guard lets a policy go, and whether tenants share the caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// How many later arrivals may go ahead of a request that gets no further. It is then served
    /// first, as soon as no rule defers it. The default is 1,024.
    pub patience: u32,
    /// How long a policy may keep putting off work on an idle device. A wait until a time that a
    /// rule has named doesn't count. The default is a minute.
    pub longest_idle: Duration,
    /// Whether observers hear every opinion, as [`Event::Advised`]. It slows decisions down.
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
    setters! { patience: u32, longest_idle: Duration, explain: bool, share_cache: bool }

    /// A name that two requests have in common only if their tenants and salts let them share
    /// cached work. Use it to key a cache in front of the engine, as `PictureFile::cached` does.
    pub fn cache_scope(&self, request: &Request) -> String {
        format!("{:?}", Scope::of(request, self.share_cache))
    }
}

/// What the scheduler needs done.
#[derive(Clone, Debug)]
pub enum Order {
    /// Run this step, and report its [`fence`](Scheduler::fence).
    Run(Arc<Step>),
    /// Size the slots of each stage's upload ring, and report that they are
    /// [`reserved`](Scheduler::reserved).
    Reserve(Vec<Bytes>),
    /// Tell a request what its step has come to.
    Report {
        /// The request.
        id: RequestId,
        /// How much of it the prefix cache supplied.
        cached: Tokens,
        /// How much of it has been read now, with the encoder's work counted in proportion.
        read: Tokens,
        /// The guesses that the step confirmed, which come before `token` in the answer.
        accepted: Vec<Token>,
        /// The last token that the step gave it, if the step sampled any.
        token: Option<Token>,
    },
    /// Tell a request that the scheduler has moved it.
    Moved(RequestId, Change),
    /// Tell a request that it is over.
    End(RequestId, Ending),
    /// Tell the back end that nothing it keeps for this request is needed any more.
    Release(RequestId),
}

/// How the scheduler has moved a request. Each has an [`Event`] of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The request has taken a slot, for the first time or again.
    Admitted,
    /// The request's read has stopped so that another can go first.
    GaveWay,
    /// The read that gave way goes on.
    Resumed,
    /// The request has lost its slot, and keeps its pages.
    Parked,
    /// The request has lost its slot and its pages, and will be read again.
    Preempted,
}

/// A back end has declared a size of zero, so that nothing could run on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoRoom(&'static str);

impl fmt::Display for NoRoom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nothing can run on this back end: it declares {} as 0", self.0)
    }
}

impl std::error::Error for NoRoom {}

impl Scheduler {
    /// An idle scheduler, at time zero.
    pub fn new(
        capabilities: Capabilities,
        costs: Arc<dyn CostModel>,
        policy: impl Into<Rules>,
        settings: Settings,
    ) -> Result<Self, NoRoom> {
        if let Some(size) = capabilities.fault() {
            return Err(NoRoom(size));
        }
        let encoder = capabilities.encoder.as_ref();
        Ok(Self {
            tile_carries: Numbers::below(encoder.map_or(0, |encoder| encoder.carries)),
            tile_cache: TileCache::new(encoder.map_or(0, |encoder| encoder.cached_tiles)),
            chunks: Chunks::new(capabilities.layers()),
            view: View::new(capabilities, costs),
            counsel: Counsel::new(policy.into(), settings.explain),
            observers: Vec::new(),
            settings,
            orders: VecDeque::new(),
            arrivals: 0,
            steps: 0,
            spare_pieces: Cell::default(),
            keyer: Keyer::new(settings.share_cache),
            guesses: Guesses::default(),
            timeouts: BTreeSet::new(),
            reviews: BTreeSet::new(),
            blocked: None,
            held: Vec::new(),
            passes: BTreeMap::new(),
            starved: BTreeSet::new(),
            begun: Vec::new(),
            staged: None,
            turns: 0,
            ring: Ring::Unsized,
            excuse: Excuse::default(),
            idle: IdleSpell::default(),
            lost: None,
        })
    }

    /// Has `observer` hear every event from now on.
    pub fn observe(&mut self, observer: Box<dyn Observer>) {
        self.observers.push(observer);
    }

    /// Its state.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// Starts all that can start. Returns when to decide again, if nothing happens before then.
    pub fn decide(&mut self) -> Option<Time> {
        loop {
            self.eject_offender();
            self.excuse = Excuse::default();
            self.held.clear();
            self.size_ring();
            if self.grow_streams() {
                self.admit();
            }
            // A deferral in the queue is no excuse for holding back a request that has a slot.
            let deferrals = std::mem::take(&mut self.excuse);
            while self.ring.is_settled() && self.launch_next() {}
            if self.excuse.rule.is_none() {
                self.excuse = deferrals;
            }
            self.order_ring();
            self.judge_idleness();
            if self.counsel.offence().is_none() {
                break;
            }
        }
        let timeout = self.timeouts.first().map(|&(time, _)| time);
        let timers = [self.policy_timer(), timeout, self.view.pins.next_expiry()];
        let wake = timers.into_iter().flatten().min().filter(|&time| time != Time::NEVER);
        self.tell(Event::Decided { wake, reserving: matches!(self.ring, Ring::Ordered { .. }) });
        wake
    }

    /// The next thing to do.
    pub fn order(&mut self) -> Option<Order> {
        self.orders.pop_front()
    }

    fn tell(&mut self, event: Event<'_>) {
        broadcast(&mut self.counsel, &mut self.observers, &self.view, event);
    }

    fn tell_of(&mut self, id: RequestId, event: impl FnOnce(&Job) -> Event<'_>) {
        let event = event(&self.view.jobs[id]);
        let change = match event {
            Event::Admitted(_) => Some(Change::Admitted),
            Event::GaveWay { .. } => Some(Change::GaveWay),
            Event::Resumed(_) => Some(Change::Resumed),
            Event::Parked(_) => Some(Change::Parked),
            Event::Preempted(_) => Some(Change::Preempted),
            _ => None,
        };
        self.orders.extend(change.map(|change| Order::Moved(id, change)));
        broadcast(&mut self.counsel, &mut self.observers, &self.view, event);
    }
}

/// Tells everyone of `event`. Observers first hear the opinions that led to it.
fn broadcast(
    counsel: &mut Counsel,
    observers: &mut [Box<dyn Observer>],
    view: &View,
    event: Event<'_>,
) {
    let (opinions, broken) = (counsel.take_opinions(), counsel.observe(view, &event));
    let broken = broken.iter().map(|(promise, detail)| Event::Broken { promise, detail });
    for event in opinions.iter().map(Event::Advised).chain([event]).chain(broken) {
        observers.iter_mut().for_each(|observer| observer.observe(view, &event));
    }
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler").field("view", &self.view).finish_non_exhaustive()
    }
}
