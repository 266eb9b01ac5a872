//! `priority`: the urgent go first, and can take the room of others.

use laneway_core::{Displace, Job, Policy, Purpose, Question, Questions, View};

/// Serves higher priorities first and evicts lower ones first. In text: `priority(displace: evict)`.
///
/// A request with no room takes it from a lower priority, and never from an equal.
///
/// Good for interactive traffic over batch work. It does badly for the lowest priority, which waits
/// as long as there is anything else: put [`overdue_first`](crate::overdue_first) before it.
pub fn priority() -> Priority {
    Priority { displace: Displace::Evict }
}

/// The rule that [`priority`] makes.
#[derive(Clone, Copy, Debug)]
pub struct Priority {
    displace: Displace,
}

impl Priority {
    /// The most that a lower priority can lose. The default is [`Displace::Evict`].
    #[must_use]
    pub fn displace(self, displace: Displace) -> Self {
        Self { displace }
    }
}

impl Policy for Priority {
    fn name(&self) -> String {
        format!("priority(displace: {:?})", self.displace).to_lowercase()
    }

    fn answers(&self) -> Questions {
        [Question::Rank, Question::Displace].into()
    }

    fn rank(&self, _: &View, job: &Job, purpose: Purpose) -> Option<f64> {
        let priority = f64::from(job.priority);
        Some(if purpose == Purpose::Serve { -priority } else { priority })
    }

    fn displace(&self, _: &View, job: &Job, holder: &Job) -> Option<Displace> {
        // Between equals it has no opinion, so that a read can still lend its slot.
        let how = if job.priority > holder.priority { self.displace } else { Displace::No };
        (job.priority != holder.priority).then_some(how)
    }
}
