//! Counts how many scheduling decisions each of a policy's rules changed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use laneway_core::Rules;

/// Each rule's name and its count of changed decisions, in the policy's order, summed over all
/// cases.
pub(super) struct Influence {
    names: Vec<Arc<str>>,
    changes: Arc<[AtomicU64]>,
}

impl Influence {
    pub(super) fn new(names: Vec<Arc<str>>) -> Self {
        Self { changes: names.iter().map(|_| AtomicU64::new(0)).collect(), names }
    }

    /// Returns `policy`, set up to add to these counts.
    pub(super) fn watch(&self, mut policy: Rules) -> Rules {
        policy.count_changes(self.changes.clone());
        policy
    }

    pub(super) fn counts(&self) -> Vec<(Arc<str>, u64)> {
        let counts = self.changes.iter().map(|count| count.load(Ordering::Relaxed));
        self.names.iter().cloned().zip(counts).collect()
    }
}
