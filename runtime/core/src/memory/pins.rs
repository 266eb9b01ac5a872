//! Retained pages. A *pin* is one finished request's pages, kept from eviction until its
//! conversation's next turn or until the pin expires.

use std::collections::BTreeMap;

use super::ledger::Ledger;
use super::prefix::Key;
use crate::{PageId, Pages, RequestId, Time};

/// The pins, each a finished request's retained pages, in order of expiry. In the `Ledger`, a pin
/// adds one to the reference count of each of its pages.
#[derive(Debug, Default)]
pub(super) struct Pins {
    pins: BTreeMap<(Time, RequestId), Pin>,
    pinned: Pages,
}

#[derive(Debug)]
pub(super) struct Pin {
    pub(super) conversation: Option<Key>,
    pub(super) pages: Vec<PageId>,
}

impl Pins {
    /// Retains the pages of `pin`, which are one finished request's, but at most `budget` of them.
    /// If more than `budget` pages would then be retained in all, drops other pins, starting with
    /// the one that expires first.
    pub(super) fn add(
        &mut self,
        ledger: &mut Ledger,
        key: (Time, RequestId),
        mut pin: Pin,
        budget: Pages,
    ) {
        pin.pages.truncate(budget.get());
        if pin.pages.is_empty() {
            return;
        }
        ledger.share(&pin.pages);
        self.pinned += Pages::of(pin.pages.len());
        while self.pinned > budget && self.drop_first(ledger) {}
        self.pins.insert(key, pin);
    }

    pub(super) fn pages(&self) -> impl Iterator<Item = PageId> {
        self.pins.values().flat_map(|pin| pin.pages.iter().copied())
    }

    pub(super) fn next_expiry(&self) -> Option<Time> {
        self.pins.first_key_value().map(|(&(until, _), _)| until)
    }

    /// Stops retaining the pages of the finished request whose `Pin` expires first. Returns whether
    /// there was such a pin.
    pub(super) fn drop_first(&mut self, ledger: &mut Ledger) -> bool {
        let Some((_, pin)) = self.pins.pop_first() else { return false };
        ledger.release(&pin.pages);
        self.pinned -= Pages::of(pin.pages.len());
        true
    }

    /// Stops retaining the pages of a conversation whose next turn has come.
    pub(super) fn drop_of(&mut self, ledger: &mut Ledger, conversation: Key) {
        let its = |_: &_, pin: &mut Pin| pin.conversation == Some(conversation);
        for (_, pin) in self.pins.extract_if(.., its) {
            ledger.release(&pin.pages);
            self.pinned -= Pages::of(pin.pages.len());
        }
    }
}
