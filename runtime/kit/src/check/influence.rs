//! Counting the decisions that each of a policy's rules changes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use laneway_core::Rules;

/// Each rule's name and count, in written order, over every copy of a policy.
pub(super) struct Influence {
    names: Vec<Arc<str>>,
    changes: Arc<[AtomicU64]>,
}

impl Influence {
    pub(super) fn new(names: Vec<Arc<str>>) -> Self {
        Self { changes: names.iter().map(|_| AtomicU64::new(0)).collect(), names }
    }

    /// The same policy, with its rules' changes counted here.
    pub(super) fn watch(&self, mut policy: Rules) -> Rules {
        policy.count_changes(self.changes.clone());
        policy
    }

    pub(super) fn counts(&self) -> Vec<(Arc<str>, u64)> {
        let counts = self.changes.iter().map(|count| count.load(Ordering::Relaxed));
        self.names.iter().cloned().zip(counts).collect()
    }
}
