//! The scheduler's state, which rules and observers can read and can't change.

mod by_layers;
mod draft;
mod job;
mod jobs;
mod queue;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use by_layers::Pass;
pub use draft::Draft;
pub(crate) use job::Attempt;
pub use job::{Job, Phase};
use jobs::Jobs;

use crate::cost::Calibrated;
use crate::plan::carries::Carries;
use crate::plan::ledger::{Ledger, Numbers};
use crate::plan::pins::Pins;
use crate::plan::prefix::Key;
use crate::{
    Bytes, Capabilities, CostModel, Lane, PageId, Pages, RequestId, Step, Time, Tokens, Work,
};

/// Everything that a rule may base its advice on. Requests are listed in the order of their submits.
#[derive(Debug)]
pub struct View {
    pub(crate) now: Time,
    pub(crate) capabilities: Capabilities,
    pub(crate) jobs: Jobs,
    /// The waiting requests that were deferred when the policy was last asked about them.
    pub(crate) deferrals: BTreeMap<RequestId, (Arc<str>, Option<Time>)>,
    pub(crate) slots: Numbers,
    pub(crate) carries: Carries,
    pub(crate) ledger: Ledger,
    pub(crate) pins: Pins,
    pub(crate) flights: Vec<Flight>,
    pub(crate) ring: Vec<Bytes>,
    pub(crate) costs: Calibrated,
}

/// A step that has not reached its fence.
#[derive(Debug)]
pub(crate) struct Flight {
    pub(crate) step: Arc<Step>,
    pub(crate) since: Time,
    /// Whether no other step may start beside it.
    pub(crate) exclusive: bool,
    /// Whether none has, so that its time says what such a step costs.
    pub(crate) alone: bool,
}

/// What the KV pool's pages are used for. The three counts add up to the pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// Those that hold nothing.
    pub free: Pages,
    /// Those that only the prefix cache keeps. They are taken as they are needed.
    pub cached: Pages,
    /// Those that requests hold, or that are retained for a conversation's next turn.
    pub held: Pages,
}

impl View {
    pub(crate) fn new(capabilities: Capabilities, costs: Arc<dyn CostModel>) -> Self {
        Self {
            now: Time::ZERO,
            jobs: Jobs::default(),
            deferrals: BTreeMap::new(),
            slots: Numbers::below(capabilities.slots),
            carries: Carries::new(&capabilities),
            ledger: Ledger::new(capabilities.pages),
            pins: Pins::default(),
            flights: Vec::new(),
            ring: Vec::new(),
            costs: Calibrated::new(costs),
            capabilities,
        }
    }

    /// The time.
    pub fn now(&self) -> Time {
        self.now
    }

    /// The back end's sizes and abilities.
    pub fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    /// A request that has not ended.
    pub fn job(&self, id: RequestId) -> Option<&Job> {
        self.jobs.get(id)
    }

    /// Every request that has not ended.
    pub fn jobs(&self) -> impl ExactSizeIterator<Item = &Job> + Clone {
        self.jobs.among(&self.jobs.live)
    }

    /// The queue: requests that want a slot, whether or not they have had one.
    pub fn waiting(&self) -> impl ExactSizeIterator<Item = &Job> + Clone {
        self.jobs.waiting.ids().map(|id| &self.jobs[id])
    }

    /// The requests that hold a slot.
    pub fn running(&self) -> impl ExactSizeIterator<Item = &Job> + Clone {
        self.jobs.among(&self.jobs.running)
    }

    /// The running requests that have a prompt to read.
    pub fn reading(&self) -> impl ExactSizeIterator<Item = &Job> + Clone {
        self.jobs.among(&self.jobs.reading)
    }

    /// The running requests that decode, less those that their callers have stalled.
    pub fn streams(&self) -> impl ExactSizeIterator<Item = &Job> + Clone {
        self.jobs.among(&self.jobs.streams)
    }

    /// The steps in flight, each with when it was launched.
    pub fn in_flight(&self) -> impl ExactSizeIterator<Item = (&Step, Time)> + Clone {
        self.flights.iter().map(|flight| (&*flight.step, flight.since))
    }

    /// How many slots nobody holds.
    pub fn free_slots(&self) -> u32 {
        self.slots.left()
    }

    /// How many pages a request could take now: the free ones and the cached ones.
    pub fn free_pages(&self) -> Pages {
        self.ledger.available()
    }

    /// What the pool's pages are used for.
    pub fn memory(&self) -> Memory {
        let (available, cached) = (self.ledger.available(), self.ledger.cached());
        Memory { free: available - cached, cached, held: self.capabilities.pages - available }
    }

    /// The pages that are pinned for conversations' next turns. Two pins may share a page.
    pub fn retained(&self) -> impl Iterator<Item = PageId> {
        self.pins.pages()
    }

    /// The size of the slots of each stage's upload ring. Empty until they are first reserved.
    pub fn ring(&self) -> &[Bytes] {
        &self.ring
    }

    /// How long `job` has been here.
    pub fn waited(&self, job: &Job) -> Duration {
        self.now - job.arrived
    }

    /// The rule that deferred `job` when the policy was last asked about it, and when that deferral
    /// ends, if a rule said. A request with a slot has none.
    pub fn deferral(&self, job: &Job) -> Option<(&str, Option<Time>)> {
        self.deferrals.get(&job.id).map(|(rule, until)| (&**rule, *until))
    }

    /// How much of `job` the prefix cache would supply now. It takes a look-up for each cached page.
    pub fn cached(&self, job: &Job) -> Tokens {
        match job.slot {
            None if job.phase != Phase::Parked => self.span(self.cached_pages(job, 0).len()),
            _ => job.cached,
        }
    }

    /// How long `work` would take on `lane`, with the device to itself.
    pub fn predict(&self, lane: Lane, work: &Work) -> Duration {
        self.costs.predict(lane, work)
    }

    /// How long an undisturbed decode step of all the streams would take, if there are any.
    pub fn decode_time(&self) -> Option<Duration> {
        let none = Work::through(self.capabilities.layers());
        let work = self.streams().fold(none, |work, job| work.with(job.unwritten(), true));
        (work != none).then(|| self.predict(Lane::Decode, &work))
    }

    /// The keys of the pages that `job` may take from the prefix cache.
    ///
    /// Its last row is always computed, since the next token comes from it. So a shared page is
    /// never written.
    pub(crate) fn reusable_keys<'a>(&self, job: &'a Job) -> &'a [Key] {
        let usable = (job.length().get() - 1) / self.capabilities.page_size.get();
        &job.keys[..usable.min(job.keys.len())]
    }

    /// The cached pages that `job` can use after its first `from`.
    pub(crate) fn cached_pages(&self, job: &Job, from: usize) -> Vec<PageId> {
        let keys = self.reusable_keys(job).iter().skip(from);
        let mut pages: Vec<_> = keys.map_while(|key| self.ledger.find(key)).collect();
        while self.capabilities.whole_pictures
            && !pages.is_empty()
            && job.picture_across(self.span(from + pages.len())).is_some()
        {
            pages.pop();
        }
        pages
    }

    /// The positions that `pages` pages hold.
    pub(crate) fn span(&self, pages: usize) -> Tokens {
        Tokens::of(pages * self.capabilities.page_size.get())
    }

    /// Whether a running request needs a page. Only one that has just filled its last can.
    pub(crate) fn is_hungry(&self, job: &Job) -> bool {
        job.written.0.is_multiple_of(self.capabilities.page_size.0)
            && self.lacking(job) > Pages::ZERO
    }

    /// The pages that `job` lacks for its next token.
    pub(crate) fn lacking(&self, job: &Job) -> Pages {
        self.capabilities.pages_for(job.length()) - Pages::of(job.pages.len())
    }
}
