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
    /// How many decisions each rule has changed, in written order.
    changes: Arc<[AtomicU64]>,
    /// Whether a decision is being repeated with one rule left out, to see whether that rule
    /// changed it. Opinions, and offences that would eject the policy, then don't count.
    is_repeating: Cell<bool>,
    /// The rule that is left out while a decision is being made again for comparison.
    silenced: Cell<Option<usize>>,
    /// The rules that had an opinion on the decision. The others can't have changed it.
    speakers: RefCell<BTreeSet<usize>>,
}

impl Influence {
    pub(super) fn new(changes: Arc<[AtomicU64]>) -> Self {
        let (is_repeating, silenced, speakers) = Default::default();
        Self { changes, is_repeating, silenced, speakers }
    }

    pub(super) fn is_repeating(&self) -> bool {
        self.is_repeating.get()
    }

    /// Adds one to a rule's count of changed decisions if `decide` gives another result without
    /// that rule. Every rule that gives an opinion is tried.
    pub(super) fn count<T: PartialEq>(&self, decide: impl Fn() -> T) {
        self.is_repeating.set(true);
        let decision = decide();
        for rule in self.speakers.take() {
            self.silenced.set(Some(rule));
            if let Some(count) = self.changes.get(rule).filter(|_| decide() != decision) {
                count.fetch_add(1, Ordering::Relaxed);
            }
        }
        self.silenced.set(None);
        self.is_repeating.set(false);
    }

    /// Calls `ask` to get the advice of the rule at `index`, while `count` is repeating a decision.
    /// Returns `None` instead if this repetition leaves that rule out.
    #[cold]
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

/// Runs a rule while a decision is being made again with one rule left out, to measure that rule's
/// influence. The `or_else` fallback of the missing rule may then get a question that it would
/// never get in a real decision. So a panic here is ignored, and doesn't eject the policy.
pub(super) fn unless_it_panics<T>(run: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(run)).ok()
}
