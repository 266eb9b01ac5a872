//! Retained pages. A *pin* is one finished request's pages, kept from eviction until its next turn
//! or until the pin expires.
//!
//! Any pin is dropped for a stream that needs a page. A *soft* pin, which keeps pages while a tool
//! runs, is also dropped for a request that waits for pages. All that it does is to have other
//! cached pages evicted first.
//!
//! For a model with recurrent state, a pin also keeps the snapshots that make its pages usable. Any
//! such pin is dropped for a waiting request that can get no other state.

use std::collections::BTreeMap;

use super::ledger::Ledger;
use super::prefix::{Key, Stem};
use super::state_pool::StatePool;
use crate::{PageId, Pages, RequestId, StateId, Time};

/// Pins may share pages, such as those of a system prompt. This bounds the pins' own lists, which
/// together name at most this many times as many pages as may be pinned.
const MOST_SHARING: usize = 32;

/// The pins, in order of expiry.
#[derive(Debug, Default)]
pub(super) struct Pins {
    pins: BTreeMap<(Time, RequestId), Pin>,
    /// The sum of the lengths of the pins' lists.
    listed: usize,
}

#[derive(Debug)]
pub(super) struct Pin {
    /// A request of this conversation is the next turn.
    pub(super) conversation: Option<Key>,
    /// A request whose prompt begins like this is the next turn.
    pub(super) stem: Option<Stem>,
    /// In the `Ledger`, a pin that is not soft is also a holder of its pages.
    pub(super) is_soft: bool,
    pub(super) pages: Vec<PageId>,
    pub(super) snapshots: Vec<StateId>,
}

impl Pins {
    /// Retains the pages and snapshots of `pin`, which are one finished request's. If more than
    /// `budget` pages, or too many snapshots, would then be retained in all, drops other pins,
    /// starting with the one that expires first.
    pub(super) fn add(
        &mut self,
        ledger: &mut Ledger,
        states: &mut StatePool,
        key: (Time, RequestId),
        pin: Pin,
        budget: Pages,
    ) {
        if pin.pages.is_empty() {
            return;
        }
        ledger.share(&pin.pages);
        ledger.pin(&pin.pages);
        if pin.is_soft {
            ledger.release(&pin.pages);
        }
        pin.snapshots.iter().for_each(|&state| states.pin(state));
        self.listed += pin.pages.len();
        while (ledger.pinned() > budget
            || self.listed > MOST_SHARING * budget.get()
            || states.pinned() > states.pin_budget())
            && self.drop_first(ledger, states, |_| true)
        {}
        self.pins.insert(key, pin);
    }

    pub(super) fn pages(&self) -> impl Iterator<Item = PageId> {
        self.pins.values().flat_map(|pin| pin.pages.iter().copied())
    }

    pub(super) fn next_expiry(&self) -> Option<Time> {
        self.pins.first_key_value().map(|(&(until, _), _)| until)
    }

    /// Of the pins that pass `test`, drops the one that expires first. Returns whether there was
    /// one.
    pub(super) fn drop_first(
        &mut self,
        ledger: &mut Ledger,
        states: &mut StatePool,
        test: impl Fn(&Pin) -> bool,
    ) -> bool {
        let Some((_, pin)) = self.pins.extract_if(.., |_, pin| test(pin)).next() else {
            return false;
        };
        self.listed -= pin.release(ledger, states);
        true
    }

    /// Drops every pin that passes `test`.
    pub(super) fn drop_all(
        &mut self,
        ledger: &mut Ledger,
        states: &mut StatePool,
        test: impl Fn(&Pin) -> bool,
    ) {
        for (_, pin) in self.pins.extract_if(.., |_, pin| test(pin)) {
            self.listed -= pin.release(ledger, states);
        }
    }
}

impl Pin {
    /// Lets go of the pages and snapshots, and returns how many pages there were. Those that
    /// nothing else keeps become the prefix cache's most recently used.
    fn release(self, ledger: &mut Ledger, states: &mut StatePool) -> usize {
        self.snapshots.iter().rev().for_each(|&state| states.unpin(state));
        if self.is_soft {
            ledger.share(&self.pages);
        }
        ledger.unpin(&self.pages);
        ledger.release(&self.pages);
        self.pages.len()
    }
}
