//! Generates the synthetic traffic of `--generate`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use laneway::policies::{Attribute, Script, Source};
use laneway_testkit::trace::{Generator, Trace};

use crate::bars;

/// Generates a trace of `requests` requests. The attribute values that `policies` compare with,
/// such as tenants' names, are shared out among the trace's tenants. Otherwise a rule for `tenant
/// == "acme"` would match no request, and change no figure.
pub fn trace(generator: Generator, requests: u32, policies: &[Source]) -> Result<Trace> {
    let trace = generator.trace(requests as usize);
    let mut named = BTreeMap::<Attribute, BTreeSet<String>>::new();
    for policy in policies {
        for (attribute, value) in Script::parse(policy)?.mentions() {
            named.entry(attribute).or_default().insert(value);
        }
    }
    if named.is_empty() {
        return Ok(trace);
    }
    let mut assigned = BTreeMap::new();
    let trace = trace.adapt(|request| {
        let tenant = request.tenant.clone().unwrap_or_default();
        // The generator names its tenants "tenant 0" and up. Tenant 0 is the busiest, and gets none
        // of the values that the policies name.
        let index = tenant.rsplit(' ').next().and_then(|it| it.parse::<usize>().ok()).unwrap_or(0);
        let values = named.iter().filter_map(|(attribute, values)| {
            let value = values.iter().nth((index % (values.len() + 1)).checked_sub(1)?)?;
            attribute.set(request, value);
            Some(format!("{attribute} == \"{value}\""))
        });
        assigned.insert(tenant, Vec::from_iter(values));
    });
    for (tenant, values) in assigned.iter().filter(|(_, values)| !values.is_empty()) {
        bars::note(format_args!("note: the requests of {tenant} have {}", values.join(" and ")));
    }
    Ok(trace)
}
