//! `fair_share`: shares the device among tenants by counting the tokens served to each.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use laneway_core::{
    Basis, Event, Job, Policy, Purpose, Question, Questions, RequestId, Span, Term, Terms, View,
};

use crate::Formula;

/// Serves first the tenant that has been served least. In text:
/// `fair_share(answer_cost: 2, weight: 1)`.
///
/// A tenant is charged for a prompt's uncached tokens when the request is admitted, and for each
/// token of the answer as it is generated. A tenant that returns after being idle has its count
/// raised to the level of the others, so idling earns no credit. All requests without a tenant
/// count as one tenant.
///
/// Good for keeping one tenant's flood from holding up the rest. The rule never displaces a running
/// request, so it does badly when long answers fill every slot. Add
/// [`tenant_limit`](crate::tenant_limit) for that case.
pub fn fair_share() -> FairShare {
    FairShare { answer_cost: 2.0, weight: None, accounts: BTreeMap::new(), level: 0.0 }
}

/// The rule that [`fair_share`] makes.
#[derive(derive_more::Debug)]
pub struct FairShare {
    answer_cost: f64,
    #[debug(skip)]
    weight: Option<Formula>,
    accounts: BTreeMap<Option<Arc<str>>, Account>,
    /// A tenant that returns after being idle has its `served` count raised to this level. The
    /// level never falls, so the account of an idle tenant whose count is below it can be dropped.
    level: f64,
}

#[derive(Debug, Default)]
struct Account {
    served: f64,
    /// The tenant's requests that have never been admitted.
    queued: BTreeSet<RequestId>,
    live: usize,
    /// The request that came when the tenant had no other that was live, and `served` at that time.
    /// Both stay the same while any of the tenant's requests waits.
    opening: (u64, f64),
}

impl FairShare {
    /// Sets the charge for one generated token, where a prompt token costs 1. The default is 2.
    #[must_use]
    pub fn answer_cost(self, answer_cost: f64) -> Self {
        Self { answer_cost, ..self }
    }

    /// Divides each request's charges by `weight`, so a tenant of weight 2 is served twice as much.
    /// The default is 1, which is also used when the weight is not a positive number.
    #[must_use]
    pub fn weight(self, weight: impl Fn(&View, &Job) -> f64 + Send + 'static) -> Self {
        Self { weight: Some(Box::new(weight)), ..self }
    }

    fn account(&mut self, job: &Job) -> &mut Account {
        self.accounts.entry(job.request.tenant.clone()).or_default()
    }

    fn charge(&mut self, view: &View, job: &Job, cost: f64) {
        let weight = self.weight.as_ref().map(|weight| weight(view, job));
        if let Some(account) = self.accounts.get_mut(&job.request.tenant) {
            account.served += cost / weight.filter(|&weight| weight > 0.0).unwrap_or(1.0);
        }
    }

    /// Called when a tenant with nothing queued sends a request. Raises the tenant's `served` total
    /// to the lowest total among tenants with queued requests, or to the highest of all if none has
    /// any.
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

/// A request's terms are its account's `opening`. The count there is one that the tenant can't fall
/// below, and the request there tells the tenant from others.
impl Terms for FairShare {
    fn count(&self) -> usize {
        2
    }

    fn term(&self, _: &View, job: &Job, index: usize) -> Term {
        let (id, served) = self.accounts.get(&job.request.tenant).map_or((0, 0.0), |it| it.opening);
        [Term::of_real(served), Term(id)][index]
    }

    fn bounds(&self, _: &View, spans: &[Span]) -> RangeInclusive<f64> {
        let least = if self.answer_cost >= 0.0 { spans[0].low.real() } else { f64::NEG_INFINITY };
        least..=f64::INFINITY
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

    fn basis(&self) -> Basis<'_> {
        Basis::Terms(self)
    }

    fn observe(&mut self, view: &View, event: &Event<'_>) {
        match *event {
            Event::Arrived(job) => {
                if self.account(job).queued.is_empty() {
                    self.rejoin(job);
                }
                let account = self.account(job);
                if account.live == 0 {
                    account.opening = (job.id.0, account.served);
                }
                account.queued.insert(job.id);
                account.live += 1;
            }
            // Only the first admission is charged. Reading the prompt again after a preemption is
            // not the tenant's doing.
            Event::Admitted(job) if self.account(job).queued.remove(&job.id) => {
                self.charge(view, job, job.effort().0.into());
            }
            Event::Stepped { step, .. } => {
                for job in step.sampled().filter_map(|piece| view.job(piece.id)) {
                    self.charge(view, job, self.answer_cost * f64::from(job.run.0));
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
