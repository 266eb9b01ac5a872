//! Fairness between tenants by virtual token counters (VTC).
//!
//! Each tenant's counter adds up the tokens that it has been served, and the tenant with the lowest
//! goes next. A tenant that comes back has its counter lifted to the others', so idling earns it
//! nothing. The built-in `fair_share` adds weights, and forgets tenants that have gone.

use std::collections::HashMap;
use std::sync::Arc;

use laneway::policies::{Registry, Source};
use laneway::{Event, Job, Phase, Policy, Purpose, Rules, View};

type Tenant = Option<Arc<str>>;

#[derive(Default)]
struct Vtc {
    prompt_cost: f64,
    answer_cost: f64,
    counters: HashMap<Tenant, f64>,
    last_admitted: Tenant,
}

impl Vtc {
    fn counter(&self, tenant: &Tenant) -> f64 {
        self.counters.get(tenant).copied().unwrap_or_default()
    }

    fn add(&mut self, tenant: &Tenant, amount: f64) {
        *self.counters.entry(tenant.clone()).or_default() += amount;
    }

    /// Raises `tenant`'s counter to the lowest among waiting requests' tenants or, if none waits,
    /// to that of the tenant last admitted. So nothing changes if `tenant` is already waiting.
    fn lift(&mut self, view: &View, tenant: &Tenant) {
        let queue = view.waiting().filter(|job| job.phase == Phase::Waiting);
        let lowest = queue.map(|job| self.counter(&job.request.tenant)).reduce(f64::min);
        let floor = lowest.unwrap_or_else(|| self.counter(&self.last_admitted));
        self.add(tenant, (floor - self.counter(tenant)).max(0.0));
    }
}

impl Policy for Vtc {
    fn rank(&self, _: &View, job: &Job, purpose: Purpose) -> Option<f64> {
        (purpose == Purpose::Serve).then(|| self.counter(&job.request.tenant))
    }

    fn observe(&mut self, view: &View, event: &Event<'_>) {
        match *event {
            Event::Arrived(job) => self.lift(view, &job.request.tenant),
            Event::Admitted(job) if !job.has_run => {
                self.add(&job.request.tenant, self.prompt_cost * f64::from(job.prompt.0));
                self.last_admitted = job.request.tenant.clone();
            }
            Event::Stepped { step, .. } => {
                for piece in step.sampled() {
                    let tokens = view.job(piece.id).map_or(1, |job| job.run.0);
                    self.add(&piece.request.tenant, self.answer_cost * f64::from(tokens));
                }
            }
            _ => {}
        }
    }
}

const POLICY: &str = "
    overdue_first(passes: 512)
    vtc(prompt_cost: 1, answer_cost: 2)
    read_beside(pause: 4 steps)
";

/// Builds a policy that serves all tenants equally.
pub fn policy() -> Rules {
    let registry = Registry::default().rule("vtc", |arguments| {
        let prompt_cost = arguments.required("prompt_cost")?;
        Ok(Vtc { prompt_cost, answer_cost: arguments.required("answer_cost")?, ..Vtc::default() })
    });
    registry.build(&Source::new("vtc.lane", POLICY)).expect("the policy is valid")
}

fn main() {
    laneway_testkit::check(policy);
}
