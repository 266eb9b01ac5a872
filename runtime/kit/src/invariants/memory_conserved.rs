//! Checks that a slot has one owner and a page one writer, and that neither is freed before its
//! step's fence. It also checks that no page leaks, and that a page comes from the prefix cache
//! only if it is full and holds no rejected guess. Pins may keep at most half of the pool.

use laneway_core::{
    Capabilities, Event, IdMap, Job, PageId, Piece, RequestId, SlotId, Step, Tokens, View,
};
use rustc_hash::FxHashMap;

use super::{Judge, Verdict, accepted, certain_end, ensure};

#[derive(Default)]
pub(super) struct MemoryConserved {
    /// Whether whole page tables are compared at each step, and the pool audited at each decision.
    is_thorough: bool,
    holdings: IdMap<Holding>,
    slots: FxHashMap<SlotId, RequestId>,
    pages: Vec<Page>,
    /// Scratch for [`audit`](Self::audit): whether each page has been counted.
    is_held: Vec<bool>,
}

#[derive(Default)]
struct Holding {
    slot: Option<SlotId>,
    /// The pages that the request's steps have used.
    pages: Vec<PageId>,
    in_flight: bool,
    has_ended: bool,
}

#[derive(Clone, Copy, Default)]
struct Page {
    users: u32,
    /// Whether every position of the page has been written, and none has been rewritten since.
    is_full: bool,
}

impl MemoryConserved {
    pub(super) fn new(is_thorough: bool) -> Self {
        Self { is_thorough, ..Self::default() }
    }

    fn admit(&mut self, capabilities: &Capabilities, job: &Job) -> Verdict {
        let (id, slot) = (job.id, job.slot.filter(|slot| slot.0 < capabilities.slots));
        let slot = slot.ok_or_else(|| format!("{id} was admitted to no slot of the back end"))?;
        self.holdings.get_or_insert_with(id, Default::default).slot = Some(slot);
        let owner = self.slots.insert(slot, id);
        owner.map_or(Ok(()), |owner| Err(format!("{id} took slot {} from under {owner}", slot.0)))
    }

    fn launch(&mut self, capabilities: &Capabilities, piece: &Piece) -> Verdict {
        let (id, size) = (piece.id, capabilities.page_size);
        let holding = self.holdings.get_or_insert_with(id, Default::default);
        ensure!(!std::mem::replace(&mut holding.in_flight, true), "{id} is in two steps at once");
        ensure!(holding.slot == Some(piece.slot), "{id} runs in a slot that is not its own");
        let used = piece.pages.get(..piece.positions.end.pages(size).get());
        let used = used.ok_or_else(|| format!("{id} has rows with no page"))?;
        let known = holding.pages.len().min(used.len());
        let from = if self.is_thorough { 0 } else { known.saturating_sub(1) };
        let is_kept = (from..known).all(|at| used[at] == holding.pages[at]);
        ensure!(is_kept, "{id}'s pages changed under it");

        // Visit the pages that are new to the request, and those that this step writes.
        let first_written = piece.positions.start.full_pages(size);
        let first = known.min(first_written);
        for (at, &PageId(number)) in (first..).zip(&used[first..]) {
            ensure!(number < capabilities.pages.0, "{id} uses page {number}, past the pool");
            let page = entry(&mut self.pages, PageId(number));
            if at >= known {
                holding.pages.push(PageId(number));
                page.users += 1;
            }
            page.is_full &= at < first_written;
            ensure!(at < first_written || page.users == 1, "{id} writes shared page {number}");
            ensure!(at >= first_written || page.is_full, "{id} reuses unfinished page {number}");
        }
        Ok(())
    }

    /// Marks the pages that `step` has filled. A page with a rejected guess in it is not full, so
    /// no other request may get it from the prefix cache. A page that has only rejected guesses is
    /// freed.
    fn fence(&mut self, view: &View, step: &Step, has_written: bool) {
        let capabilities = view.capabilities();
        let size = capabilities.page_size;
        let fills = has_written && step.layers.end == capabilities.layers();
        for piece in &step.pieces {
            let Some(holding) = self.holdings.get_mut(piece.id) else { continue };
            holding.in_flight = false;
            let end =
                certain_end(piece) + if has_written { accepted(view, piece) } else { Tokens::ZERO };
            if !piece.guesses.is_empty() {
                let kept = end.pages(size).get().min(holding.pages.len());
                holding.pages.drain(kept..).for_each(|page| self.pages[page.0 as usize].users -= 1);
            }
            let filled = piece.positions.start.full_pages(size)..end.full_pages(size);
            for page in holding.pages.get(filled).unwrap_or_default() {
                self.pages[page.0 as usize].is_full = fills;
            }
            if holding.has_ended {
                self.free_all(piece.id);
            }
        }
    }

    fn free_slot(&mut self, id: RequestId) -> Verdict {
        let Some(holding) = self.holdings.get_mut(id) else { return Ok(()) };
        holding.slot.take().and_then(|slot| self.slots.remove(&slot));
        ensure!(!holding.in_flight, "{id} lost its slot before its step's fence");
        Ok(())
    }

    fn free_all(&mut self, id: RequestId) {
        let Holding { slot, pages, .. } = self.holdings.remove(id).unwrap_or_default();
        slot.and_then(|slot| self.slots.remove(&slot));
        pages.iter().for_each(|page| self.pages[page.0 as usize].users -= 1);
    }

    /// Checks that the slots and pages that the scheduler counts as held are exactly those that
    /// requests have, plus the pages pinned for a next turn.
    fn audit(&mut self, view: &View) -> Verdict {
        let (free, slots) = (view.free_slots(), view.capabilities().slots);
        let taken = self.slots.len() as u32;
        ensure!(taken + free == slots, "of {slots} slots, {taken} are taken and {free} free");
        if !(self.is_thorough || view.jobs().len() == 0) {
            return Ok(());
        }
        let pieces = view.in_flight().flat_map(|(step, _)| &step.pieces);
        let ended = pieces.filter(|piece| view.job(piece.id).is_none()).map(|it| &it.pages[..]);
        let tables = view.jobs().map(Job::pages).chain(ended);
        self.is_held.fill(false);
        let mut is_new = |&page: &PageId| !std::mem::replace(entry(&mut self.is_held, page), true);
        let pinned = view.retained().filter(&mut is_new).count() as u32;
        let pool = view.capabilities().pages;
        ensure!(pinned <= pool.0 / 2, "pins keep {pinned} of the pool's {pool}");
        let claimed = pinned + tables.flatten().copied().filter(is_new).count() as u32;
        let held = view.memory().held + view.memory().for_tools;
        ensure!(held.0 == claimed, "the pool lacks {held}, but requests and pins hold {claimed}");
        Ok(())
    }
}

/// The element for `page`. The table grows to hold it, so unused pages of a large pool cost
/// nothing.
fn entry<T: Default>(table: &mut Vec<T>, PageId(page): PageId) -> &mut T {
    if table.len() <= page as usize {
        table.resize_with(page as usize + 1, T::default);
    }
    &mut table[page as usize]
}

impl Judge for MemoryConserved {
    fn hear(&mut self, view: &View, event: &Event<'_>) -> Verdict {
        let capabilities = view.capabilities();
        match *event {
            Event::Admitted(job) => self.admit(capabilities, job)?,
            Event::Launched { step, .. } => {
                step.pieces.iter().try_for_each(|piece| self.launch(capabilities, piece))?;
            }
            Event::Stepped { step, .. } => self.fence(view, step, true),
            Event::StepFailed { step, .. } => self.fence(view, step, false),
            Event::Parked(job) => self.free_slot(job.id)?,
            Event::Preempted(job) => {
                let verdict = self.free_slot(job.id);
                self.free_all(job.id);
                verdict?;
            }
            Event::Ended { job, .. } => match self.holdings.get_mut(job.id) {
                Some(holding) if holding.in_flight => holding.has_ended = true,
                _ => self.free_all(job.id),
            },
            Event::Decided { .. } => self.audit(view)?,
            _ => {}
        }
        Ok(())
    }

    fn drained(&self) -> Verdict {
        let Some(id) = self.holdings.ids().min() else { return Ok(()) };
        Err(format!("{id}'s slot and pages never came back"))
    }
}
