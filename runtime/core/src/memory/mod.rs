//! The one owner of each request's device memory: its slot, its KV pages, its recurrent state, and
//! their place in the prefix cache.
//!
//! This module only keeps the books. The scheduler decides who gains or loses memory, and never
//! takes any from a request whose step is in flight.

mod holdings;
mod ledger;
mod pins;
mod prefix;
mod recurrent;
mod state_pool;

use std::sync::Arc;

use holdings::Holdings;
use ledger::Ledger;
use pins::{Pin, Pins};
use prefix::Stem;
pub(crate) use prefix::{Key, Keyer, Scope};
use state_pool::StatePool;

use crate::free_list::FreeList;
use crate::{Capabilities, Job, Memory, PageId, Pages, Phase, Piece, SlotId, Time, Tokens};

/// The memory that one request holds. Only [`SequenceMemory`] can change it.
// A decode step reads the first two fields, so they stay next to the hot fields of `Job`.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub(crate) struct Sequence {
    pages: Arc<Vec<PageId>>,
    written: Tokens,
    /// The prefix cache's key for each full page of the prompt and the answer.
    keys: Vec<Key>,
    /// If the request continues a tool loop on a model with recurrent state, the position of the
    /// snapshot at the question that began the loop.
    question: Option<Tokens>,
}

impl Sequence {
    /// The request's KV pages, in order of position.
    pub(crate) fn pages(&self) -> &Arc<Vec<PageId>> {
        &self.pages
    }

    /// How many positions have their keys and values in the pages, for every layer.
    pub(crate) fn written(&self) -> Tokens {
        self.written
    }
}

/// Allocates slots, KV pages and recurrent states to requests, and keeps the prefix cache.
#[derive(Debug)]
pub(crate) struct SequenceMemory {
    slots: FreeList,
    ledger: Ledger,
    states: StatePool,
    holdings: Holdings,
    pins: Pins,
    keyer: Keyer,
    pool: Pages,
    page_size: Tokens,
    shared_pages: bool,
    whole_pictures: bool,
}

/// The methods that allocate and free, in the order that a request meets them.
impl SequenceMemory {
    pub(crate) fn new(capabilities: &Capabilities, tenants_share: bool) -> Self {
        let &Capabilities { pages: pool, page_size, shared_pages, whole_pictures, .. } =
            capabilities;
        Self {
            slots: FreeList::below(capabilities.slots),
            ledger: Ledger::new(pool),
            states: StatePool::new(capabilities.recurrence.map_or(0, |it| it.states)),
            holdings: Holdings::default(),
            pins: Pins::default(),
            keyer: Keyer::new(tenants_share),
            pool,
            page_size,
            shared_pages,
            whole_pictures,
        }
    }

    /// Prepares a request that holds nothing, because it is new or was preempted, to be read from
    /// the start. [`Job::cached`] becomes what the prefix cache could supply now.
    pub(crate) fn enqueue(&self, job: &mut Job) {
        if self.shared_pages {
            self.keyer.extend(job, job.prompt, self.page_size);
        }
        restart(job, self.positions_in(self.cached_pages(job, 0).len()), Tokens::ZERO);
    }

    /// Gives a request a slot, its cached prefix, new pages for the rest of what it must read, and
    /// a state if the model has them. The caller must first check that they are available. Pages
    /// that only soft pins keep count as available.
    pub(crate) fn admit(&mut self, job: &mut Job) {
        let is_new = job.phase != Phase::Parked;
        if is_new {
            let reusable = self.cached_pages(job, 0);
            let cached = self.positions_in(reusable.len());
            self.ledger.share(&reusable);
            job.sequence.pages = Arc::new(reusable);
            restart(job, cached, cached);
        }
        self.unpin_earlier_turns(job);
        while !self.grow(job, job.length())
            && self.pins.drop_first(&mut self.ledger, &mut self.states, |pin| pin.is_soft)
        {}
        if is_new && self.is_recurrent() {
            self.give_state(job);
        }
        job.slot = self.slots.take().map(SlotId);
    }

    /// Drops the pins that were waiting for `job`, which now holds those of their pages that it uses.
    fn unpin_earlier_turns(&mut self, job: &Job) {
        if self.pins.next_expiry().is_none() {
            return;
        }
        let request = &job.request;
        let (conversation, owner) = (self.keyer.conversation(request), self.keyer.owner(request));
        self.pins.drop_all(&mut self.ledger, &mut self.states, |pin| {
            conversation.is_some() && pin.conversation == conversation
                || pin.stem.as_ref().is_some_and(|stem| stem.begins(job, owner))
        });
    }

    /// For an admitted request whose read has not begun, replaces its empty pages with any matching
    /// ones that other requests have since put in the prefix cache. Returns whether there were any.
    pub(crate) fn adopt_published(&mut self, job: &mut Job) -> bool {
        let from = self.next_page(job);
        let found = self.cached_pages(job, from);
        let replaced = from..from + found.len();
        let cached = self.positions_in(replaced.end);
        self.ledger.share(&found);
        self.ledger.release(&job.sequence.pages[replaced.clone()]);
        Arc::make_mut(&mut job.sequence.pages)[replaced].copy_from_slice(&found);
        restart(job, cached, cached);
        if self.is_recurrent() && !found.is_empty() {
            self.move_start(job);
        }
        !found.is_empty()
    }

    /// Gives a request free or cached pages until they hold `end` positions. Returns false if the
    /// pool runs out first.
    pub(crate) fn grow(&mut self, job: &mut Job, end: Tokens) -> bool {
        let needed = self.pages_for(end).get();
        if job.sequence.pages.len() >= needed {
            return true;
        }
        let pages = Arc::make_mut(&mut job.sequence.pages);
        pages.reserve(needed - pages.len());
        while pages.len() < needed {
            let Some((page, evicted)) = self.ledger.take() else { return false };
            if let Some(key) = evicted {
                self.states.forget(&key);
            }
            pages.push(page);
        }
        true
    }

    /// Records that a request's positions up to `end` have been through every layer.
    pub(crate) fn mark_written(&self, job: &mut Job, end: Tokens) {
        job.sequence.written = end;
    }

    /// Frees the pages of a stream that hold only the rows of wrong guesses.
    pub(crate) fn trim(&mut self, job: &mut Job) {
        let needed = self.pages_for(job.written()).get();
        self.ledger.release(&Arc::make_mut(&mut job.sequence.pages).split_off(needed));
    }

    /// Publishes the pages that a request has filled since position `from`: enters them in the
    /// prefix cache, where other requests can find them.
    #[inline]
    pub(crate) fn publish(&mut self, job: &mut Job, from: Tokens) {
        let filled = from.full_pages(self.page_size)..self.next_page(job);
        if self.shared_pages && !filled.is_empty() {
            self.keyer.extend(job, job.written(), self.page_size);
            for page in filled {
                let (page, key) = (job.sequence.pages[page], job.sequence.keys[page]);
                match self.is_recurrent() {
                    true => self.ledger.republish(page, key),
                    false => self.ledger.publish(page, key),
                }
            }
        }
    }

    /// Keeps a finished request's full pages from eviction until `until`, for its next turn. Pins
    /// take at most half of the pages, and half of the states for their snapshots.
    pub(crate) fn pin(&mut self, job: &Job, until: Time) {
        self.renew_pages(job);
        let budget = Pages(self.pool.0 / 2);
        let written = job.sequence.keys.iter().take(self.next_page(job).min(budget.get()));
        let mut pages = written.map_while(|key| self.ledger.find(key)).collect();
        let snapshots = self.is_recurrent().then(|| self.snapshots_to_pin(job, &mut pages));
        let (conversation, is_soft) = (self.keyer.conversation(&job.request), job.tool.is_some());
        let stem = Stem::of(job, self.keyer.owner(&job.request), self.page_size)
            .filter(|_| is_soft || conversation.is_none());
        let pin =
            Pin { conversation, stem, is_soft, pages, snapshots: snapshots.unwrap_or_default() };
        self.pins.add(&mut self.ledger, &mut self.states, (until, job.id), pin, budget);
    }

    /// Of the conversations whose pages are retained, unpins the one whose time expires first.
    /// Returns whether there was one.
    pub(crate) fn unpin(&mut self) -> bool {
        self.pins.drop_first(&mut self.ledger, &mut self.states, |_| true)
    }

    pub(crate) fn free_slot(&mut self, job: &mut Job) {
        if let Some(SlotId(slot)) = job.slot.take() {
            self.slots.put(slot);
        }
    }

    /// Releases all of a request's pages, and its state. The pages and snapshots that were entered
    /// in the prefix cache stay there.
    pub(crate) fn free_pages(&mut self, job: &mut Job) {
        self.renew_pages(job);
        self.holdings.close(&mut self.states, job.id);
        self.ledger.release(&std::mem::take(&mut job.sequence.pages));
    }
}

/// Sets where a request's read starts. `cached`, `read` and `written` are reset only here, so they
/// can't disagree.
fn restart(job: &mut Job, cached: Tokens, written: Tokens) {
    (job.cached, job.read, job.sequence.written) = (cached, written, written);
}

/// The read-only queries.
impl SequenceMemory {
    pub(crate) fn slots_left(&self) -> u32 {
        self.slots.left()
    }

    pub(crate) fn usage(&self) -> Memory {
        let (free, for_tools) = (self.ledger.free(), self.ledger.spare());
        let cached = self.ledger.cached() + for_tools;
        Memory { free, cached, held: self.pool - free - cached, for_tools }
    }

    pub(crate) fn pinned(&self) -> impl Iterator<Item = PageId> {
        self.pins.pages()
    }

    pub(crate) fn next_pin_expiry(&self) -> Option<Time> {
        self.pins.next_expiry()
    }

    /// How many positions `pages` pages hold.
    pub(crate) fn positions_in(&self, pages: usize) -> Tokens {
        Tokens::of(pages * self.page_size.get())
    }

    /// How many more pages `job` needs for its next token.
    pub(crate) fn lacking(&self, job: &Job) -> Pages {
        self.pages_for(job.length()) - Pages::of(job.pages().len())
    }

    /// Whether a running request needs another page. That happens only at a page boundary.
    #[inline]
    pub(crate) fn needs_page(&self, job: &Job) -> bool {
        self.positions_in(self.next_page(job)) == job.written() && self.lacking(job) > Pages::ZERO
    }

    /// Whether `piece` took pages for its guesses, which its fence may give back.
    pub(crate) fn holds_guess_pages(&self, piece: &Piece) -> bool {
        let own_row = piece.positions.start + Tokens(1);
        !piece.guesses.is_empty() && Pages::of(piece.pages.len()) > self.pages_for(own_row)
    }

    /// The cached pages that a waiting request would start from. Empty for a parked request, which
    /// still has its own pages.
    pub(crate) fn reusable(&self, job: &Job) -> Vec<PageId> {
        if job.phase == Phase::Parked { Vec::new() } else { self.cached_pages(job, 0) }
    }

    /// How many available pages admitting `job` would use up, if it starts from `reusable`.
    pub(crate) fn needed_by(&self, job: &Job, reusable: &[PageId]) -> Pages {
        let held_by_others = reusable.iter().filter(|&&page| self.ledger.holders(page) > 0);
        self.lacking(job) - Pages::of(held_by_others.count())
    }

    /// How many pages evicting `holder` would gain for a waiting request that would start from the
    /// cached pages `reusable`.
    pub(crate) fn freed_by(&self, holder: &Job, reusable: &[PageId]) -> Pages {
        let gains = |&(at, page): &(usize, &PageId)| {
            self.ledger.holders(*page) == 1 && reusable.get(at) != Some(page)
        };
        Pages::of(holder.pages().iter().enumerate().filter(gains).count())
    }

    /// The index of the first page that `job` has not filled.
    pub(crate) fn next_page(&self, job: &Job) -> usize {
        job.written().full_pages(self.page_size)
    }

    /// The position at which the pages that `follower` could take from `leader` end, if its next
    /// page is one of them.
    pub(crate) fn shared_end(&self, leader: &Job, follower: &Job) -> Option<Tokens> {
        let keys = self.reusable_keys(follower);
        let is_shared =
            |page| keys.get(page).is_some_and(|key| leader.sequence.keys.get(page) == Some(key));
        // A key stands for all the pages before it too, so a binary search finds the last match.
        let (mut shared, mut unshared) = (self.next_page(follower), keys.len());
        if !is_shared(shared) {
            return None;
        }
        while unshared - shared > 1 {
            let middle = shared.midpoint(unshared);
            if is_shared(middle) { shared = middle } else { unshared = middle }
        }
        Some(self.positions_in(unshared))
    }

    fn pages_for(&self, tokens: Tokens) -> Pages {
        tokens.pages(self.page_size)
    }

    /// The keys of the pages that `job` may take from the prefix cache.
    ///
    /// They end before the page of the first row whose logits are needed: that row must be
    /// computed, and a shared page is never written.
    fn reusable_keys<'a>(&self, job: &'a Job) -> &'a [Key] {
        let usable = job.first_with_logits().get() / self.page_size.get();
        &job.sequence.keys[..usable.min(job.sequence.keys.len())]
    }

    /// The cached pages that `job` can use after its first `from` pages. They end outside any
    /// picture that must be read whole, and at a snapshot if the model has recurrent state.
    fn cached_pages(&self, job: &Job, from: usize) -> Vec<PageId> {
        let can_start = |at| {
            !self.cuts_picture(job, at)
                && (!self.is_recurrent() || self.snapshot_at(job, at).is_some())
        };
        let mut pages: Vec<_> = self.matching_pages(job, from).collect();
        while !pages.is_empty() && !can_start(self.positions_in(from + pages.len())) {
            pages.pop();
        }
        pages
    }

    /// The pages in the prefix cache that have the same content as `job`'s after its first `from`.
    fn matching_pages(&self, job: &Job, from: usize) -> impl Iterator<Item = PageId> {
        self.reusable_keys(job).iter().skip(from).map_while(|key| self.ledger.find(key))
    }

    /// Whether position `at` lies inside a picture that must be read whole.
    fn cuts_picture(&self, job: &Job, at: Tokens) -> bool {
        self.whole_pictures && job.picture_across(at).is_some()
    }
}
