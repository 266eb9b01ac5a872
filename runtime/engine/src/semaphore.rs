//! Counting an engine's places for live requests, and lining up the callers that wait for one.

use std::collections::BTreeMap;
use std::task::{Poll, Waker};

/// A claim to a place. It holds one as soon as it is no longer in the line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

/// A place that comes free goes straight to the first in line, so nobody can slip in before it.
#[derive(Debug)]
pub(crate) struct Semaphore {
    free: usize,
    issued: u64,
    waiting: BTreeMap<Ticket, Waker>,
}

impl Semaphore {
    pub(crate) fn new(places: usize) -> Self {
        Self { free: places, issued: 0, waiting: BTreeMap::new() }
    }

    /// Takes `count` places, if as many are free.
    pub(crate) fn take(&mut self, count: usize) -> bool {
        self.free.checked_sub(count).map(|left| self.free = left).is_some()
    }

    /// Takes a place, or else joins the line.
    pub(crate) fn join(&mut self) -> Ticket {
        self.issued += 1;
        let ticket = Ticket(self.issued);
        if !self.take(1) {
            self.waiting.insert(ticket, Waker::noop().clone());
        }
        ticket
    }

    /// Swaps `waker` for the one that it replaces, which the caller drops outside its lock.
    pub(crate) fn poll(&mut self, ticket: Ticket, waker: &mut Waker) -> Poll<()> {
        let Some(kept) = self.waiting.get_mut(&ticket) else { return Poll::Ready(()) };
        std::mem::swap(kept, waker);
        Poll::Pending
    }

    /// Leaves the line, or frees the place that `ticket` holds. Returns whom to wake.
    pub(crate) fn leave(&mut self, ticket: Ticket) -> Option<Waker> {
        self.waiting.remove(&ticket).or_else(|| self.free())
    }

    /// Frees a place. Returns whom to wake.
    pub(crate) fn free(&mut self) -> Option<Waker> {
        let next = self.waiting.pop_first().map(|(_, waker)| waker);
        self.free = self.free.saturating_add(next.is_none().into());
        next
    }

    /// Lets everyone through from now on, to find the engine closed. Returns whom to wake.
    pub(crate) fn open(&mut self) -> impl Iterator<Item = Waker> + use<> {
        self.free = usize::MAX;
        std::mem::take(&mut self.waiting).into_values()
    }
}
