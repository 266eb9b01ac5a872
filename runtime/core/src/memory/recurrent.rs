//! What [`SequenceMemory`] does only for a model with recurrent state: it ties each request's state
//! to its pages, and each snapshot to the page that it ends.
//!
//! A *tool loop* is a user's question, and the rounds that follow it while each answer calls a tool.
//! A template may keep the loop's reasoning until the next question and then leave all of it out. So
//! the next question starts from the last question's snapshot, however many rounds lie between.

use std::ops::Range;

use super::SequenceMemory;
use super::holdings::may_evict;
use super::prefix::OPENING;
use crate::{Boundary, Job, Landmark, PageId, Snapshot, StateAccess, StateId, States, Tokens};

/// The methods that allocate and free, in the order that a request meets them.
impl SequenceMemory {
    /// Protects the snapshot at which a request's cached prefix ends, and gives the request a state
    /// of its own. Drops pins if that is the only way to get one.
    pub(super) fn give_state(&mut self, job: &mut Job) {
        let start = self.snapshot_at(job, job.cached);
        if let Some(start) = start {
            self.states.start_reading(start.state, job.id);
            job.sequence.question = job.sequence.question.or(self.states.question(start.state));
        }
        while !self.holdings.open(&mut self.states, job.id, start) {
            let has_dropped = self.pins.drop_first(&mut self.ledger, &mut self.states, |_| true);
            assert!(has_dropped, "a request is admitted only if a state is available");
        }
        self.keep_prompt_snapshots(job);
    }

    /// Has a read that has not begun start from the snapshot at which its cached prefix now ends.
    pub(super) fn move_start(&mut self, job: &Job) {
        if let Some(start) = self.snapshot_at(job, job.cached) {
            self.holdings.restart(&mut self.states, job.id, start);
            self.keep_prompt_snapshots(job);
        }
    }

    /// The states that a request's rows at `positions` read and write, in a step that is being
    /// launched. Snapshots are begun at as many of `wanted` as there are states to spare for, in
    /// that order. Only a step that starts at the first layer may begin any.
    pub(crate) fn access(
        &mut self,
        job: &Job,
        positions: &Range<Tokens>,
        wanted: Vec<Boundary>,
    ) -> StateAccess {
        for boundary in wanted {
            if self.snapshot_at(job, boundary.at).is_none() {
                self.holdings.reserve(&mut self.states, job.id, boundary);
            }
        }
        self.holdings.launch(job.id, positions)
    }

    /// Records the fence of a request's step, once its pages are published. Returns the snapshots
    /// that the step has finished, which other requests can now start from.
    pub(crate) fn publish_snapshots(&mut self, job: &Job) -> Vec<Snapshot> {
        let key_at = |at: Tokens| job.sequence.keys[at.get() / self.page_size.get() - 1];
        let published = self.holdings.land(&mut self.states, job.id, job.written(), key_at);
        if job.written() == job.prompt || published.iter().any(|it| it.at <= job.prompt) {
            self.keep_prompt_snapshots(job);
        }
        published
    }

    /// Protects the snapshots that a request's next turn may start from, and gives up the rounds of
    /// its tool loop that they supersede.
    fn keep_prompt_snapshots(&mut self, job: &Job) {
        let found = self.prompt_ends(job).into_iter().filter_map(|at| self.snapshot_at(job, at));
        let mut found: Vec<_> = found.collect();
        // If the prompt has been read and got no snapshot, the next turn starts where this one did.
        if found.is_empty() && job.written() == job.prompt {
            found.extend(self.snapshot_at(job, job.cached));
        }
        if let (Some(question), Some(first)) = (job.sequence.question, found.first()) {
            for state in self.snapshots_among(job, question + Tokens(1)..first.at) {
                self.states.pass(state);
            }
        }
        let question = job.sequence.question.and_then(|at| self.snapshot_at(job, at));
        let states = found.iter().map(|snapshot| snapshot.state).collect();
        self.holdings.keep(&mut self.states, job.id, states, question.map(|it| it.state));
    }

    /// Marks the snapshots of a finished request that calls a tool, so that a request which starts
    /// from one is known to be the loop's next round.
    pub(crate) fn mark_tool_loop(&mut self, job: &Job) {
        if !self.is_recurrent() {
            return;
        }
        // Once a second round has run, whoever starts from the question's snapshot asks a new one.
        if let Some(snapshot) = job.sequence.question.and_then(|at| self.snapshot_at(job, at)) {
            self.states.set_question(snapshot.state, None);
        }
        if job.tool.is_some() {
            let own = self.boundary_by(job, job.prompt - OPENING);
            for state in self.snapshots_among(job, own..job.length()) {
                self.states.set_question(state, job.sequence.question.or(Some(own)));
            }
        }
    }

    /// Publishes all of a request's full pages again, if the model has recurrent state.
    ///
    /// A read that starts from an early snapshot computes its own copies of pages that the cache
    /// already has. If the originals were evicted first, no later snapshot could be found.
    pub(super) fn renew_pages(&mut self, job: &Job) {
        if self.is_recurrent() {
            let written = job.pages().iter().zip(&job.sequence.keys).take(self.next_page(job));
            written.for_each(|(&page, &key)| self.ledger.republish(page, key));
        }
    }

    /// The snapshots to pin with a finished request's `pages`: the last that any next turn could
    /// start from, and those after it. Cuts off the pages beyond them, which nothing could use.
    pub(super) fn snapshots_to_pin(&self, job: &Job, pages: &mut Vec<PageId>) -> Vec<StateId> {
        let found = (1..=pages.len()).filter_map(|it| self.snapshot_at(job, self.positions_in(it)));
        let found: Vec<_> = found.collect();
        let first = found.iter().rposition(|it| it.at <= job.prompt - OPENING).unwrap_or(0);
        let pinned = &found[first..found.len().min(first + self.states.pin_budget() as usize)];
        pages.truncate(pinned.last().map_or(0, |last| last.at.get() / self.page_size.get()));
        pinned.iter().map(|snapshot| snapshot.state).collect()
    }
}

/// The read-only queries.
impl SequenceMemory {
    #[inline]
    pub(crate) fn is_recurrent(&self) -> bool {
        self.states.size() > 0
    }

    pub(crate) fn state_usage(&self) -> Option<States> {
        let (pool, held) = (&self.states, self.holdings.held());
        let (free, snapshots) = (pool.free(), pool.snapshots().len() as u32);
        self.is_recurrent().then(|| States {
            free,
            held,
            snapshots,
            unfinished: pool.size() - free - held - snapshots,
            in_use: pool.in_use(),
            retained: pool.pinned(),
            taken: pool.taken(),
            dropped: pool.taken() - u64::from(snapshots),
            hits: self.holdings.hits(),
        })
    }

    /// How many states are free, or hold a snapshot that nobody is reading or writing.
    pub(crate) fn states_left(&self) -> u32 {
        let busy = self.states.in_use() + self.holdings.being_written();
        self.states.size() - self.holdings.held() - busy
    }

    pub(crate) fn state_of(&self, job: &Job) -> Option<StateId> {
        self.holdings.own(job.id)
    }

    pub(crate) fn snapshots(&self) -> impl Iterator<Item = StateId> {
        self.states.snapshots()
    }

    /// Whether a waiting request needs a state, and none is available.
    #[inline]
    pub(crate) fn lacks_state(&self, job: &Job) -> bool {
        self.is_recurrent() && self.states_left() == 0 && self.state_of(job).is_none() && {
            // A read can't take over a snapshot that this request would start from too.
            let start = self.snapshot_at(job, self.positions_in(self.reusable(job).len()));
            let start = start.map(|snapshot| snapshot.state);
            self.holdings.could_shed(&self.states).all(|(_, state)| Some(state) == start)
        }
    }

    /// Whether a step in flight writes a snapshot, or one of `reads` has yet to start from one.
    pub(crate) fn has_busy_snapshot<'a>(&self, mut reads: impl Iterator<Item = &'a Job>) -> bool {
        self.holdings.being_written() > 0 || reads.any(|job| self.holdings.reads_snapshot(job.id))
    }

    /// The page boundaries at which rows at `positions` could leave a snapshot.
    pub(crate) fn boundaries(
        &self,
        job: &Job,
        positions: &Range<Tokens>,
    ) -> impl Iterator<Item = Tokens> {
        let size = self.page_size.get();
        let pages = positions.start.get() / size + 1..=positions.end.get() / size;
        let all = pages.map(|pages| self.positions_in(pages));
        all.filter(|&at| self.shared_pages && !self.cuts_picture(job, at))
    }

    /// The boundaries that count as [`Landmark::Prompt`], in order of position.
    pub(crate) fn prompt_ends(&self, job: &Job) -> Vec<Tokens> {
        let scored = job.request.scored_rows();
        let context = (!scored.is_empty()).then_some(scored.start);
        let ends = ((job.prompt - OPENING).0..=job.prompt.0).map(Tokens);
        let mut ends: Vec<_> = ends.chain(context).map(|at| self.boundary_by(job, at)).collect();
        ends.sort_unstable();
        ends.dedup();
        ends
    }

    /// The last boundary at which a read could start, up to position `at`.
    pub(crate) fn boundary_by(&self, job: &Job, at: Tokens) -> Tokens {
        let boundaries = (0..=at.get() / self.page_size.get()).map(|it| self.positions_in(it));
        boundaries.rev().find(|&at| !self.cuts_picture(job, at)).unwrap_or_default()
    }

    /// Where a read would start if the prefix cache had a snapshot for each of its pages.
    pub(crate) fn cached_pages_end(&self, job: &Job) -> Tokens {
        let from = self.next_page(job);
        self.boundary_by(job, self.positions_in(from + self.matching_pages(job, from).count()))
    }

    /// Whether `leader` could still begin a snapshot at a branch at position `at`.
    pub(crate) fn can_branch_at(&self, leader: &Job, at: Tokens) -> bool {
        leader.written() < at
            && self.holdings.is_before(leader.id, at)
            && self.states.can_take(may_evict(Some(Landmark::Branch)))
    }

    /// The position of the last snapshot that `leader` has begun and not finished, up to `end`.
    pub(crate) fn last_unfinished(&self, leader: &Job, end: Tokens) -> Option<Tokens> {
        self.holdings.unfinished(leader.id).filter(|&at| at <= end).max()
    }

    /// The states of `job`'s cached snapshots that lie among `positions`.
    fn snapshots_among(&self, job: &Job, positions: Range<Tokens>) -> Vec<StateId> {
        let pages = self.pages_for(positions.start).get()..self.pages_for(positions.end).get();
        let found = pages.filter_map(|pages| self.snapshot_at(job, self.positions_in(pages)));
        found.map(|snapshot| snapshot.state).collect()
    }

    /// The cached snapshot of `job`'s positions before `at`, which is a page boundary.
    pub(super) fn snapshot_at(&self, job: &Job, at: Tokens) -> Option<Snapshot> {
        let page = (at.get() / self.page_size.get()).checked_sub(1)?;
        Some(Snapshot { at, state: self.states.find(job.sequence.keys.get(page)?)? })
    }
}
