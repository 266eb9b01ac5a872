//! `priority`: serves higher priorities first, and lets them displace lower ones.

use derive_setters::Setters;
use laneway_core::{Basis, Displace, Job, Policy, Purpose, Question, Questions, View};

/// Serves higher priorities first and evicts lower ones first. In text: `priority(displace:
/// evict)`.
///
/// A request that finds no free slot or pages takes them from a request of lower priority, never
/// from one of equal priority.
///
/// Good for favouring interactive traffic over batch work. It does badly for the lowest priority,
/// which waits for as long as there is other work. Put [`overdue_first`](crate::overdue_first)
/// before this rule to bound that wait.
pub fn priority() -> Priority {
    Priority { displace: Displace::Evict }
}

/// The rule that [`priority`] makes.
#[derive(Clone, Copy, Debug, Setters)]
pub struct Priority {
    /// What a request of lower priority can lose: nothing, its slot, or its pages too. The default
    /// is [`Displace::Evict`].
    displace: Displace,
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

    fn basis(&self) -> Basis<'_> {
        Basis::Job
    }

    fn displace(&self, _: &View, job: &Job, holder: &Job) -> Option<Displace> {
        // Give no opinion between equal priorities. `Displace::No` would stop a read that gives way
        // from handing its slot to the prompt that goes first.
        let how = if job.priority > holder.priority { self.displace } else { Displace::No };
        (job.priority != holder.priority).then_some(how)
    }
}
