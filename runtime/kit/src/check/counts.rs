//! Counts, over all of a check's cases, how many decisions each rule changed and how often each
//! promise was checked.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use laneway_core::{Compose, Event, Promise, Rules, View};

/// One counter for each of a policy's rules, or for each of its promises, in the policy's order.
pub(super) struct Counts {
    names: Vec<Arc<str>>,
    counts: Arc<[AtomicU64]>,
}

impl Counts {
    pub(super) fn new(names: Vec<Arc<str>>) -> Self {
        Self { counts: names.iter().map(|_| AtomicU64::new(0)).collect(), names }
    }

    /// Makes each rule of `policy` count here the decisions that it changes.
    pub(super) fn watch_rules(&self, mut policy: Rules) -> Rules {
        policy.count_changes(self.counts.clone());
        policy
    }

    /// Makes each promise of `policy` count here how often it is checked.
    pub(super) fn watch_promises(&self, mut policy: Rules) -> Rules {
        let promises = policy.take_promises().into_iter().enumerate();
        promises.fold(policy, |policy, (index, promise)| {
            policy.expect(Counted { promise, counts: self.counts.clone(), index })
        })
    }

    pub(super) fn totals(&self) -> Vec<(Arc<str>, u64)> {
        let counts = self.counts.iter().map(|count| count.load(Ordering::Relaxed));
        self.names.iter().cloned().zip(counts).collect()
    }
}

struct Counted {
    promise: Box<dyn Promise>,
    counts: Arc<[AtomicU64]>,
    index: usize,
}

impl Promise for Counted {
    fn name(&self) -> String {
        self.promise.name()
    }

    fn check(&mut self, view: &View, event: &Event<'_>) -> Option<Result<(), String>> {
        let verdict = self.promise.check(view, event)?;
        self.counts.get(self.index).map(|count| count.fetch_add(1, Ordering::Relaxed));
        Some(verdict)
    }
}
