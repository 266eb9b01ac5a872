//! Figures for each tenant, which show whether a policy favours or starves one.

use std::collections::BTreeMap;
use std::sync::Arc;

use laneway_core::{Job, Time, Tokens};
use serde::Serialize;

use super::Spread;
use super::histogram::Histogram;

/// The most tenants that are tracked. A trace may have a new tenant for every request, and a
/// meter's memory must stay bounded.
const MOST: usize = 64;

/// The figures of one tenant's requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TenantFigures {
    /// The time from a request's arrival to its first token.
    pub first_token: Spread,
    /// The total length of the tenant's answers.
    pub output_tokens: u64,
}

#[derive(Debug, Default)]
pub(super) struct Tenants(BTreeMap<Arc<str>, Counts>);

#[derive(Debug, Default)]
struct Counts {
    first_token: Histogram,
    output_tokens: u64,
}

impl Tenants {
    /// Counts the tokens that `job` has just got.
    pub(super) fn token(&mut self, job: &Job, now: Time) {
        let Some(tenant) = &job.request.tenant else { return };
        let is_first = job.generated == Tokens(1);
        if is_first && self.0.len() < MOST {
            self.0.entry(tenant.clone()).or_default();
        }
        let Some(counts) = self.0.get_mut(tenant) else { return };
        counts.output_tokens += u64::from(job.run.0);
        if is_first {
            counts.first_token.add(now - job.arrived);
        }
    }

    pub(super) fn figures(&self) -> BTreeMap<String, TenantFigures> {
        let of = |it: &Counts| TenantFigures {
            first_token: it.first_token.spread(),
            output_tokens: it.output_tokens,
        };
        self.0.iter().map(|(tenant, counts)| (tenant.to_string(), of(counts))).collect()
    }
}
