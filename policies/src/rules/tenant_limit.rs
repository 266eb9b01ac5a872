//! `tenant_limit`: bounds how many slots one tenant can hold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use laneway_core::{Admit, Event, Job, Policy, Question, Questions, RequestId, View};

/// Keeps a request waiting while its tenant already has `running` requests in slots. In text:
/// `tenant_limit(4)`.
///
/// Requests without a tenant are not limited. A stream whose caller has stopped taking tokens
/// doesn't count, because any request can take its slot.
///
/// Good for keeping slots free for other tenants that may arrive. It does badly if none arrives,
/// because those slots stay empty. The limit holds however long a request waits, and however many
/// others overtake it.
pub fn tenant_limit(running: u32) -> TenantLimit {
    TenantLimit { most: running, running: BTreeMap::new() }
}

/// The rule that [`tenant_limit`] makes.
#[derive(Clone, Debug)]
pub struct TenantLimit {
    most: u32,
    running: BTreeMap<Arc<str>, BTreeSet<RequestId>>,
}

impl Policy for TenantLimit {
    fn name(&self) -> String {
        format!("tenant_limit({})", self.most)
    }

    fn answers(&self) -> Questions {
        [Question::Admit, Question::Observe].into()
    }

    fn admit(&self, _: &View, job: &Job) -> Option<Admit> {
        let running = self.running.get(job.request.tenant.as_ref()?)?;
        (job.slot.is_none() && running.len() >= self.most as usize).then(Admit::defer)
    }

    fn observe(&mut self, _: &View, event: &Event<'_>) {
        let (job, runs) = match *event {
            Event::Admitted(job) | Event::Unstalled(job) => {
                (job, job.slot.is_some() && !job.stalled)
            }
            Event::Parked(job) | Event::Preempted(job) | Event::Stalled(job) => (job, false),
            Event::Ended { job, .. } => (job, false),
            _ => return,
        };
        let Some(tenant) = &job.request.tenant else { return };
        let running = self.running.entry(tenant.clone()).or_default();
        if runs {
            running.insert(job.id);
        } else {
            running.remove(&job.id);
        }
        if running.is_empty() {
            self.running.remove(tenant);
        }
    }
}
