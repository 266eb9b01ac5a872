//! `fair_share`: tenants take turns by the tokens that they have been served.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use laneway_core::{Event, Job, Policy, Purpose, Question, Questions, RequestId, View};

use crate::Formula;

/// Serves first the tenant that has been served least. In text:
/// `fair_share(answer_cost: 2, weight: 1)`.
///
/// A tenant pays for a prompt's uncached tokens when it is admitted, and for each token of an answer
/// as it comes. One that has been away rejoins level with the others, so it can't save up. Requests
/// without a tenant count as one tenant.
///
/// Good for keeping one tenant's flood from holding up the rest. It displaces nobody, so it does
/// badly when long answers fill every slot: add [`tenant_limit`](crate::tenant_limit).
pub fn fair_share() -> FairShare {
    FairShare { answer_cost: 2.0, weight: None, accounts: BTreeMap::new(), level: 0.0 }
}

/// The rule that [`fair_share`] makes.
pub struct FairShare {
    answer_cost: f64,
    weight: Option<Formula>,
    accounts: BTreeMap<Option<Arc<str>>, Account>,
    /// Where a tenant rejoins. It never falls, so an idle account below it can be forgotten.
    level: f64,
}

#[derive(Debug, Default)]
struct Account {
    served: f64,
    /// Its requests that have not had a slot yet.
    queued: BTreeSet<RequestId>,
    live: usize,
}

impl FairShare {
    /// How many tokens of a prompt one token of an answer costs. The default is 2.
    #[must_use]
    pub fn answer_cost(self, answer_cost: f64) -> Self {
        Self { answer_cost, ..self }
    }

    /// Divides what each request costs, so a tenant of weight 2 is served twice as much. The
    /// default is 1, which also stands in for a weight that is not a positive number.
    #[must_use]
    pub fn weight(self, weight: impl Fn(&View, &Job) -> f64 + Send + 'static) -> Self {
        Self { weight: Some(Box::new(weight)), ..self }
    }

    fn account(&mut self, job: &Job) -> &mut Account {
        self.accounts.entry(job.request.tenant.clone()).or_default()
    }

    fn charge(&mut self, view: &View, job: &Job, cost: f64) {
        let weight = self.weight.as_ref().map(|weight| weight(view, job));
        self.account(job).served += cost / weight.filter(|&weight| weight > 0.0).unwrap_or(1.0);
    }

    /// Raises a tenant that has nothing queued to the least served of those that have, or if there
    /// are none, to the most served of all.
    fn rejoin(&mut self, job: &Job) {
        let queuing = self.accounts.values().filter(|account| !account.queued.is_empty());
        let least = queuing.map(|account| account.served).reduce(f64::min);
        let most = || self.accounts.values().map(|account| account.served).fold(0.0, f64::max);
        let level = self.level.max(least.unwrap_or_else(most));
        self.level = level;
        self.accounts.retain(|_, account| account.live > 0 || account.served > level);
        let account = self.account(job);
        account.served = account.served.max(level);
    }
}

impl Policy for FairShare {
    fn name(&self) -> String {
        format!("fair_share(answer_cost: {})", self.answer_cost)
    }

    fn answers(&self) -> Questions {
        [Question::Rank, Question::Observe].into()
    }

    fn rank(&self, _: &View, job: &Job, purpose: Purpose) -> Option<f64> {
        let served = self.accounts.get(&job.request.tenant)?.served;
        Some(if purpose == Purpose::Serve { served } else { -served })
    }

    fn observe(&mut self, view: &View, event: &Event<'_>) {
        match *event {
            Event::Arrived(job) => {
                if self.account(job).queued.is_empty() {
                    self.rejoin(job);
                }
                let account = self.account(job);
                account.queued.insert(job.id);
                account.live += 1;
            }
            // Being read again after a preemption is not the tenant's doing, and is free.
            Event::Admitted(job) if self.account(job).queued.remove(&job.id) => {
                self.charge(view, job, job.effort().0.into());
            }
            Event::Stepped { step, .. } => {
                for job in step.sampled().filter_map(|piece| view.job(piece.id)) {
                    self.charge(view, job, self.answer_cost);
                }
            }
            Event::Ended { job, .. } => {
                let account = self.account(job);
                account.queued.remove(&job.id);
                account.live = account.live.saturating_sub(1);
            }
            _ => {}
        }
    }
}

impl fmt::Debug for FairShare {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FairShare").field("accounts", &self.accounts).finish_non_exhaustive()
    }
}
