//! A fair semaphore over an engine's places for live requests. The inbox's lock guards it.

use std::collections::BTreeMap;
use std::task::{Poll, Waker};

/// A claim to a place in the engine's queue. Once a ticket is no longer among the semaphore's
/// waiters, it holds its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

/// The free places and the waiters. A place that comes free goes straight to the first waiter, so
/// no later caller can take it.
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

    /// Takes a place, or else joins the waiters.
    pub(crate) fn join(&mut self) -> Ticket {
        self.issued += 1;
        let ticket = Ticket(self.issued);
        if !self.take(1) {
            self.waiting.insert(ticket, Waker::noop().clone());
        }
        ticket
    }

    /// Returns `Ready` if `ticket` holds a place. Otherwise swaps `waker` with the stored waker, so
    /// that the caller can drop the old one outside the lock.
    pub(crate) fn poll(&mut self, ticket: Ticket, waker: &mut Waker) -> Poll<()> {
        let Some(kept) = self.waiting.get_mut(&ticket) else { return Poll::Ready(()) };
        std::mem::swap(kept, waker);
        Poll::Pending
    }

    /// Takes `ticket` out of the waiters, or frees its place if it holds one. Returns the waker of
    /// the waiter that left or that got the place, for the caller to wake.
    pub(crate) fn leave(&mut self, ticket: Ticket) -> Option<Waker> {
        self.waiting.remove(&ticket).or_else(|| self.free())
    }

    /// Frees a place in the engine's queue. Returns the waker of the waiter that gets it.
    pub(crate) fn free(&mut self) -> Option<Waker> {
        let next = self.waiting.pop_first().map(|(_, waker)| waker);
        self.free = self.free.saturating_add(next.is_none().into());
        next
    }

    /// Ends all waits, now and later, so that callers find out that the engine has stopped serving.
    /// Returns the wakers to call.
    pub(crate) fn open(&mut self) -> impl Iterator<Item = Waker> + use<> {
        self.free = usize::MAX;
        std::mem::take(&mut self.waiting).into_values()
    }
}
