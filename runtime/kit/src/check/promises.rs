//! Counting how often each of a policy's promises is put to the test.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use laneway_core::{Compose, Event, Promise, Rules, View};

/// Each promise's name and count, in written order, over every copy of a policy.
pub(super) struct Tally(Vec<(Arc<str>, Arc<AtomicU64>)>);

impl Tally {
    pub(super) fn new(mut policy: Rules) -> Self {
        let promises = policy.take_promises().into_iter();
        Self(promises.map(|promise| (promise.name().into(), Arc::default())).collect())
    }

    /// The same policy, with its promises counted here.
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
