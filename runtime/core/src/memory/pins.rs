//! Retained pages. A *pin* is one finished request's pages, kept from eviction until its next turn
//! or until the pin expires.
//!
//! Any pin is dropped for a stream that needs a page. A *soft* pin, which keeps pages while a tool
//! runs, is also dropped for a request that waits for pages. All that it does is to have other
//! cached pages evicted first.

use std::collections::BTreeMap;

use super::ledger::Ledger;
use super::prefix::{Key, Stem};
use crate::{PageId, Pages, RequestId, Time};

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
        ledger.pin(&pin.pages);
        if pin.is_soft {
            ledger.release(&pin.pages);
        }
        self.listed += pin.pages.len();
        while (ledger.pinned() > budget || self.listed > MOST_SHARING * budget.get())
            && self.drop_first(ledger, |_| true)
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
    pub(super) fn drop_first(&mut self, ledger: &mut Ledger, test: impl Fn(&Pin) -> bool) -> bool {
        let Some((_, pin)) = self.pins.extract_if(.., |_, pin| test(pin)).next() else {
            return false;
        };
        self.listed -= pin.release(ledger);
        true
    }

    /// Drops every pin that passes `test`.
    pub(super) fn drop_all(&mut self, ledger: &mut Ledger, test: impl Fn(&Pin) -> bool) {
        for (_, pin) in self.pins.extract_if(.., |_, pin| test(pin)) {
            self.listed -= pin.release(ledger);
        }
    }
}

impl Pin {
    /// Lets go of the pages, and returns how many there were. Those that nothing else keeps become
    /// the prefix cache's most recently used.
    fn release(self, ledger: &mut Ledger) -> usize {
        if self.is_soft {
            ledger.share(&self.pages);
        }
        ledger.unpin(&self.pages);
        ledger.release(&self.pages);
        self.pages.len()
    }
}
