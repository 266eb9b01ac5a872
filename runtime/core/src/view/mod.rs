//! The scheduler's state, which rules and observers can read and can't change.

mod by_layers;
mod draft;
mod id_set;
mod job;
mod jobs;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use by_layers::Pass;
pub use draft::Draft;
pub(crate) use id_set::IdSet;
pub(crate) use job::Attempt;
pub use job::{Job, Phase};
use jobs::Jobs;

use crate::cost::Calibrated;
use crate::memory::SequenceMemory;
use crate::{
    Bytes, Capabilities, CostModel, Lane, PageId, Pages, RequestId, Rows, StateId, States, Step,
    StepId, Time, Tokens, Work,
};

/// Everything that a rule may base its advice on. Requests are listed in the order that they were
/// submitted.
#[derive(Debug)]
pub struct View {
    pub(crate) now: Time,
    pub(crate) capabilities: Capabilities,
    pub(crate) jobs: Jobs,
    /// The waiting requests that were deferred when the policy was last asked about them, each with
    /// the rule's name and when the deferral ends.
    pub(crate) deferrals: BTreeMap<RequestId, (Arc<str>, Option<Time>)>,
    pub(crate) memory: SequenceMemory,
    /// How many rows the tallest free hidden buffer holds. The read lane keeps this up to date.
    pub(crate) tallest_free_buffer: Rows,
    pub(crate) next_step: StepId,
    pub(crate) flights: Vec<Flight>,
    pub(crate) ring: Vec<Bytes>,
    pub(crate) costs: Calibrated,
}

/// A step that has not reached its fence.
#[derive(Debug)]
pub(crate) struct Flight {
    pub(crate) step: Arc<Step>,
    pub(crate) since: Time,
    /// Whether no other step may start while this one is in flight.
    pub(crate) exclusive: bool,
    /// Whether no other step has run beside this one, so that its duration can calibrate the cost
    /// model.
    pub(crate) alone: bool,
}

/// What the KV pool's pages are used for. `free`, `cached` and `held` add up to the pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// Pages that hold nothing.
    pub free: Pages,
    /// Pages that only the prefix cache keeps. They are evicted when a request needs them.
    pub cached: Pages,
    /// Pages that requests hold, or that are retained for a conversation's next turn.
    pub held: Pages,
    /// How many of the cached pages are retained while a tool runs. They are evicted last.
    pub for_tools: Pages,
}

impl View {
    pub(crate) fn new(
        mut capabilities: Capabilities,
        costs: Arc<dyn CostModel>,
        tenants_share: bool,
    ) -> Self {
        // A wrong guess can't be taken back out of a recurrent state.
        if capabilities.recurrence.is_some() {
            capabilities.max_guesses = 0;
        }
        Self {
            now: Time::ZERO,
            jobs: Jobs::default(),
            deferrals: BTreeMap::new(),
            memory: SequenceMemory::new(&capabilities, tenants_share),
            tallest_free_buffer: Rows::ZERO,
            next_step: StepId(0),
            flights: Vec::new(),
            ring: Vec::new(),
            costs: Calibrated::new(costs),
            capabilities,
        }
    }

    /// The time on the engine's clock.
    pub fn now(&self) -> Time {
        self.now
    }

    /// The back end's sizes and abilities.
    pub fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    /// A request that has not ended.
    #[inline]
    pub fn job(&self, id: RequestId) -> Option<&Job> {
        self.jobs.get(id)
    }

    /// Every request that has not ended.
    #[inline]
    pub fn jobs(&self) -> impl ExactSizeIterator<Item = &Job> + Clone {
        self.jobs.live.iter().map(|&id| &self.jobs[id])
    }

    /// The queue: requests that want a slot, whether or not they have had one.
    #[inline]
    pub fn waiting(&self) -> impl ExactSizeIterator<Item = &Job> + Clone {
        self.jobs.waiting.iter().map(|&id| &self.jobs[id])
    }

    /// The requests that hold a slot.
    #[inline]
    pub fn running(&self) -> impl ExactSizeIterator<Item = &Job> + Clone {
        self.jobs.among(&self.jobs.running)
    }

    /// The running requests that have a prompt to read (prefill).
    #[inline]
    pub fn reading(&self) -> impl ExactSizeIterator<Item = &Job> + Clone {
        self.jobs.among(&self.jobs.reading)
    }

    /// The streams: running requests that decode, except those whose callers have stalled them.
    #[inline]
    pub fn streams(&self) -> impl ExactSizeIterator<Item = &Job> + Clone {
        self.jobs.among(&self.jobs.streams)
    }

    /// The steps in flight, each with when it was launched.
    pub fn in_flight(&self) -> impl ExactSizeIterator<Item = (&Step, Time)> + Clone {
        self.flights.iter().map(|flight| (&*flight.step, flight.since))
    }

    /// How many slots nobody holds.
    #[inline]
    pub fn free_slots(&self) -> u32 {
        self.memory.slots_left()
    }

    /// How many pages a request could take now: the free ones and the cached ones.
    pub fn free_pages(&self) -> Pages {
        let Memory { free, cached, .. } = self.memory.usage();
        free + cached
    }

    /// What the pool's pages are used for.
    #[inline]
    pub fn memory(&self) -> Memory {
        self.memory.usage()
    }

    /// The pages that are pinned for conversations' next turns. Two pins may share a page.
    pub fn retained(&self) -> impl Iterator<Item = PageId> {
        self.memory.pinned()
    }

    /// What the recurrent states are used for, if the model has them.
    pub fn states(&self) -> Option<States> {
        self.memory.state_usage()
    }

    /// How many recurrent states requests could take now: the free ones, and those of snapshots
    /// that are not being read or written. It is 0 for a model without recurrent state.
    pub fn free_states(&self) -> u32 {
        self.memory.states_left()
    }

    /// The recurrent state of `job`, which it holds for as long as it holds pages.
    pub fn state_of(&self, job: &Job) -> Option<StateId> {
        self.memory.state_of(job)
    }

    /// The states that hold the prefix cache's snapshots, in no particular order.
    pub fn snapshots(&self) -> impl Iterator<Item = StateId> {
        self.memory.snapshots()
    }

    /// The size of the slots of each stage's upload ring. Empty until they are first reserved.
    pub fn ring(&self) -> &[Bytes] {
        &self.ring
    }

    /// How long ago `job` arrived.
    pub fn waited(&self, job: &Job) -> Duration {
        self.now - job.arrived
    }

    /// The rule that deferred `job` when the policy was last asked about it, and when that deferral
    /// ends, if a rule said. A request with a slot has none.
    pub fn deferral(&self, job: &Job) -> Option<(&str, Option<Time>)> {
        self.deferrals.get(&job.id).map(|(rule, until)| (&**rule, *until))
    }

    /// How much of `job` the prefix cache would supply now. With recurrent state, that is up to the
    /// last snapshot. It takes a look-up for each cached page.
    pub fn cached(&self, job: &Job) -> Tokens {
        match job.slot {
            None if job.phase != Phase::Parked => {
                self.memory.positions_in(self.memory.reusable(job).len())
            }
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

    /// Every request that holds pages.
    pub(crate) fn holders(&self) -> impl Iterator<Item = &Job> {
        self.running().chain(self.jobs.among(&self.jobs.parked))
    }

    /// Whether a running request has all that it needs to join a step now.
    #[inline]
    pub(crate) fn could_run(&self, job: &Job) -> bool {
        !(job.in_flight || job.stalled || self.memory.needs_page(job))
    }

    /// When the pause begins for a stream that resumes now, after being parked or stalled. That is
    /// now, unless a step that excludes decoding is in flight. That step was planned without the
    /// stream, so this returns `None`, and the step's fence starts the pause.
    pub(crate) fn pause_start(&self) -> Option<Time> {
        self.flights.iter().all(|flight| !flight.exclusive).then_some(self.now)
    }

    /// Records that a step is in flight.
    pub(crate) fn launch(&mut self, step: Arc<Step>, exclusive: bool) {
        self.next_step.0 += 1;
        step.pieces.iter().for_each(|piece| self.jobs[piece.id].in_flight = true);
        self.flights.iter_mut().for_each(|flight| flight.alone = false);
        let (since, alone) = (self.now, self.flights.is_empty());
        self.flights.push(Flight { step, since, exclusive, alone });
    }

    /// Records that the step at index `at` of `flights` has reached its fence.
    pub(crate) fn land(&mut self, at: usize) -> Flight {
        let flight = self.flights.remove(at);
        flight.step.pieces.iter().for_each(|piece| self.jobs[piece.id].in_flight = false);
        if flight.exclusive {
            let came_back = self.streams().filter(|job| job.pausing_since.is_none());
            for id in came_back.map(|job| job.id).collect::<Vec<_>>() {
                self.jobs[id].pausing_since = Some(self.now);
            }
        }
        flight
    }
}
