//! Counting the decisions that each rule changes, by making them again without it.
//!
//! Only the test kit asks for this, through [`Rules::count_changes`](crate::Rules::count_changes).
//! In any other engine no decision is made twice.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub(super) struct Influence {
    /// For each rule, in written order.
    changes: Arc<[AtomicU64]>,
    /// Whether a decision is being made only to be compared. Its opinions and offences don't count.
    is_weighing: Cell<bool>,
    /// The rule that the decision is being made without.
    silenced: Cell<Option<usize>>,
    /// The rules that have had an opinion on it. The others can't have changed it.
    speakers: RefCell<BTreeSet<usize>>,
}

impl Influence {
    pub(super) fn new(changes: Arc<[AtomicU64]>) -> Self {
        let (is_weighing, silenced, speakers) = Default::default();
        Self { changes, is_weighing, silenced, speakers }
    }

    pub(super) fn is_weighing(&self) -> bool {
        self.is_weighing.get()
    }

    /// Counts a change for each rule without which `decide` gives another result.
    pub(super) fn weigh<T: PartialEq>(&self, decide: impl Fn() -> T) {
        self.is_weighing.set(true);
        let decision = decide();
        for rule in self.speakers.take() {
            self.silenced.set(Some(rule));
            if let Some(count) = self.changes.get(rule).filter(|_| decide() != decision) {
                count.fetch_add(1, Ordering::Relaxed);
            }
        }
        self.silenced.set(None);
        self.is_weighing.set(false);
    }

    /// The opinion of the rule at `index` on the decision that is being weighed.
    pub(super) fn hear<A>(&self, index: usize, ask: impl FnOnce() -> Option<A>) -> Option<A> {
        let silenced = self.silenced.get();
        if silenced == Some(index) {
            return None;
        }
        let advice = unless_it_panics(ask)??;
        if silenced.is_none() {
            self.speakers.borrow_mut().insert(index);
        }
        Some(advice)
    }
}

/// A fallback may be asked here what it never is in earnest, so its panic is no offence.
pub(super) fn unless_it_panics<T>(run: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(run)).ok()
}
