//! Counts how often each of a policy's promises is checked.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use laneway_core::{Compose, Event, Promise, Rules, View};

/// Each promise's name and its count of checks, in the policy's order, summed over all cases.
pub(super) struct PromiseCounts(Vec<(Arc<str>, Arc<AtomicU64>)>);

impl PromiseCounts {
    pub(super) fn new(mut policy: Rules) -> Self {
        let promises = policy.take_promises().into_iter();
        Self(promises.map(|promise| (promise.name().into(), Arc::default())).collect())
    }

    /// Returns `policy`, with its promises wrapped so that they add to these counts.
    pub(super) fn watch(&self, mut policy: Rules) -> Rules {
        let promises = policy.take_promises().into_iter().enumerate();
        promises.fold(policy, |policy, (at, promise)| {
            let count = self.0.get(at).map(|(_, count)| count.clone()).unwrap_or_default();
            policy.expect(Counted { promise, count })
        })
    }

    pub(super) fn counts(&self) -> Vec<(Arc<str>, u64)> {
        self.0.iter().map(|(name, count)| (name.clone(), count.load(Ordering::Relaxed))).collect()
    }
}

struct Counted {
    promise: Box<dyn Promise>,
    count: Arc<AtomicU64>,
}

impl Promise for Counted {
    fn name(&self) -> String {
        self.promise.name()
    }

    fn check(&mut self, view: &View, event: &Event<'_>) -> Option<Result<(), String>> {
        let verdict = self.promise.check(view, event)?;
        self.count.fetch_add(1, Ordering::Relaxed);
        Some(verdict)
    }
}
