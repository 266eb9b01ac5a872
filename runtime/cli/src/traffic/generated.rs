//! Generates the synthetic traffic of `--generate`.

use std::collections::BTreeMap;

use anyhow::Result;
use laneway::policies::Source;
use laneway_testkit::trace::{Generator, Trace};

use crate::bars;
use crate::named_values::NamedValues;

/// Generates a trace of `requests` requests. Its tenants are given, round-robin, the attribute
/// values that `policies` name.
pub fn trace(requests: u32, seed: u64, policies: &[Source]) -> Result<Trace> {
    let (trace, named_values) =
        (Generator::new(seed).trace(requests as usize), NamedValues::of(policies)?);
    if named_values.is_empty() {
        return Ok(trace);
    }
    let mut assigned = BTreeMap::new();
    let trace = trace.adapt(|request| {
        let tenant = request.tenant.clone().unwrap_or_default();
        // The generator names its tenants "tenant 0" and up. Tenant 0 is the busiest, and is left
        // unchanged.
        let index = tenant.rsplit(' ').next().and_then(|it| it.parse::<usize>().ok()).unwrap_or(0);
        assigned.insert(tenant, named_values.assign(request, |count| index % count));
    });
    for (tenant, values) in assigned.iter().filter(|(_, values)| !values.is_empty()) {
        bars::note(format_args!("note: the requests of {tenant} have {}", values.join(" and ")));
    }
    Ok(trace)
}
