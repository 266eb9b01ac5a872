//! Slots and pages changing hands. Nothing here touches a request whose step is in flight.

use std::sync::Arc;

use super::{Order, Scheduler};
use crate::plan::pins::Pin;
use crate::view::Attempt;
use crate::{Event, Pages, Phase, Piece, RequestId, SlotId, Tokens};

impl Scheduler {
    /// Gives a slot, and the pages that it lacks, to a request that there is room for.
    pub(super) fn take_room(&mut self, id: RequestId) {
        let reusable = self.reusable(&self.view.jobs[id]);
        let pause_start = self.pause_start();
        let (view, cached) = (&mut self.view, reusable.len());
        if view.jobs[id].phase != Phase::Parked {
            let cached = view.span(cached);
            view.ledger.share(&reusable);
            let job = &mut view.jobs[id];
            job.pages = Arc::new(reusable);
            (job.cached, job.read, job.written) = (cached, cached, cached);
        }
        let lacking = view.lacking(&view.jobs[id]);
        let job = &mut view.jobs[id];
        if let Some(conversation) = self.keyer.conversation(&job.request) {
            view.pins.drop_of(&mut view.ledger, conversation);
        }
        Arc::make_mut(&mut job.pages).extend((0..lacking.0).map_while(|_| view.ledger.take()));
        job.slot = view.slots.take().map(SlotId);
        let decodes = job.attempt == Attempt::Complete;
        job.pausing_since = pause_start.filter(|_| decodes);
        view.jobs.set_phase(id, if decodes { Phase::Decoding } else { Phase::Reading });
        self.find_tiles(id);
    }

    /// Gives each stream a page for its next row. Returns whether none has to wait for one.
    pub(super) fn grow_streams(&mut self) -> bool {
        let hungry = self.view.streams().filter(|job| self.view.is_hungry(job));
        for id in hungry.map(|job| job.id).collect::<Vec<_>>() {
            while self.view.jobs[id].phase == Phase::Decoding {
                if let Some(page) = self.view.ledger.take() {
                    Arc::make_mut(&mut self.view.jobs[id].pages).push(page);
                    break;
                }
                if !self.reclaim(None) {
                    return false;
                }
            }
        }
        true
    }

    /// Gives a stream the page for a guess that ends at `end`. Returns false if none is available.
    pub(super) fn grow_to(&mut self, id: RequestId, end: Tokens) -> bool {
        let view = &mut self.view;
        end <= view.span(view.jobs[id].pages.len())
            || view
                .ledger
                .take()
                .map(|it| Arc::make_mut(&mut view.jobs[id].pages).push(it))
                .is_some()
    }

    /// Frees the pages that hold only the rows of wrong guesses.
    pub(super) fn trim(&mut self, id: RequestId) {
        let job = &mut self.view.jobs[id];
        let needed = self.view.capabilities.pages_for(job.written).get();
        self.view.ledger.release(&Arc::make_mut(&mut job.pages).split_off(needed));
    }

    /// Takes pages back from one pin or one victim other than `spared`. Returns whether it did.
    ///
    /// It doesn't while pages will come free at a fence anyway, so one shortage has one victim.
    pub(super) fn reclaim(&mut self, spared: Option<RequestId>) -> bool {
        if self.unpin() {
            return true;
        }
        let mut in_flight = self.view.flights.iter().flat_map(|flight| &flight.step.pieces);
        let may_free = |piece: &Piece| {
            let needed = self.view.capabilities.pages_for(piece.positions.start + Tokens(1));
            let guesses_took_pages = !piece.guesses.is_empty() && piece.pages.len() > needed.get();
            guesses_took_pages || self.view.job(piece.id).is_none()
        };
        if in_flight.any(may_free) {
            return false;
        }
        let choose =
            || self.victims(self.holders().filter(|job| Some(job.id) != spared)).first().copied();
        self.counsel.weigh(choose);
        let victim = choose().filter(|&id| !self.view.jobs[id].in_flight);
        victim.map(|id| self.preempt(id)).is_some()
    }

    pub(super) fn park(&mut self, id: RequestId) {
        self.free_slot(id);
        self.view.jobs.set_phase(id, Phase::Parked);
        self.tell_of(id, |job| Event::Parked(job));
    }

    pub(super) fn preempt(&mut self, id: RequestId) {
        self.free_slot(id);
        self.free_pages(id);
        self.view.jobs.set_phase(id, Phase::Preempted);
        let cached = self.view.cached(&self.view.jobs[id]);
        let job = &mut self.view.jobs[id];
        job.preemptions += 1;
        job.lost = job.lost.max(job.read);
        job.attempt = Attempt::Unstarted;
        (job.cached, job.read, job.written) = (cached, Tokens::ZERO, Tokens::ZERO);
        self.weigh_tiles(id);
        self.tell_of(id, |job| Event::Preempted(job));
    }

    /// Frees all that an ended request holds, and forgets it.
    pub(super) fn discard(&mut self, id: RequestId) {
        self.free_slot(id);
        self.free_pages(id);
        self.passes.remove(&id);
        self.guesses.take(&self.view.jobs[id]);
        self.view.deferrals.remove(&id);
        self.view.jobs.remove(id);
    }

    fn free_slot(&mut self, id: RequestId) {
        let job = &mut self.view.jobs[id];
        job.pausing_since = None;
        if let Some(SlotId(slot)) = job.slot.take() {
            self.view.slots.put(slot);
        }
        self.begun.retain(|&other| other != id);
        self.blocked = None;
    }

    fn free_pages(&mut self, id: RequestId) {
        let job = &mut self.view.jobs[id];
        self.view.ledger.release(&std::mem::take(&mut job.pages));
        if job.attempt != Attempt::Unstarted {
            self.orders.push_back(Order::Release(id));
        }
        self.chunks.remove(id, &mut self.view.carries);
        self.drop_tile(id);
    }

    /// Offers the prefix cache the pages that a request has filled since position `from`.
    pub(super) fn publish(&mut self, id: RequestId, from: Tokens) {
        let (capabilities, job) = (&self.view.capabilities, &mut self.view.jobs[id]);
        if capabilities.shared_pages {
            let (written, page_size) = (job.written, capabilities.page_size);
            self.keyer.extend(job, written, page_size);
            for page in from.get() / page_size.get()..written.get() / page_size.get() {
                self.view.ledger.publish(job.pages[page], job.keys[page]);
            }
        }
    }

    /// Lets the reads that have not begun use what has been published since they were admitted.
    pub(super) fn share_published(&mut self) {
        let unstarted = self.view.reading().filter(|job| job.attempt == Attempt::Unstarted);
        for id in unstarted.map(|job| job.id).collect::<Vec<_>>() {
            let view = &mut self.view;
            let from = view.jobs[id].written.get() / view.capabilities.page_size.get();
            let found = view.cached_pages(&view.jobs[id], from);
            let (places, cached) = (from..from + found.len(), view.span(from + found.len()));
            view.ledger.share(&found);
            let job = &mut view.jobs[id];
            view.ledger.release(&job.pages[places.clone()]);
            Arc::make_mut(&mut job.pages)[places].copy_from_slice(&found);
            (job.cached, job.read, job.written) = (cached, cached, cached);
            job.has_run |= !found.is_empty();
            self.weigh_tiles(id);
        }
    }

    /// Pins a finished request's pages for as long as the policy says.
    pub(super) fn retain(&mut self, id: RequestId) {
        let job = &self.view.jobs[id];
        let time = || self.counsel.retain(&self.view, job).filter(|time| !time.is_zero());
        self.counsel.weigh(time);
        let Some(time) = time() else { return };
        let written = job.keys.iter().take(job.written.get() / self.view.span(1).get());
        let pages = written.map_while(|key| self.view.ledger.find(key)).collect();
        let pin = Pin { conversation: self.keyer.conversation(&job.request), pages };
        let view = &mut self.view;
        let budget = Pages(view.capabilities.pages.0 / 2);
        view.pins.add(&mut view.ledger, (view.now + time, id), pin, budget);
    }

    /// Drops the pin that expires first. Returns whether there was one.
    pub(super) fn unpin(&mut self) -> bool {
        let dropped = self.view.pins.drop_first(&mut self.view.ledger);
        self.blocked = self.blocked.filter(|_| !dropped);
        dropped
    }
}
