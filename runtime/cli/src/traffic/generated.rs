//! The traffic of `--generate`.

use std::collections::BTreeMap;

use anyhow::Result;
use laneway::policies::Source;
use laneway_testkit::trace::{Generator, Trace};

use crate::bars;
use crate::cast::Cast;

/// So many requests, whose tenants take turns at the parts that `policies` single out.
pub fn trace(requests: u32, seed: u64, policies: &[Source]) -> Result<Trace> {
    let (trace, cast) = (Generator::new(seed).trace(requests as usize), Cast::of(policies)?);
    if cast.is_empty() {
        return Ok(trace);
    }
    let mut parts = BTreeMap::new();
    let trace = trace.adapt(|request| {
        let tenant = request.tenant.clone().unwrap_or_default();
        // They are "tenant 0" and up, and the first, which is left as it is, is the busiest.
        let turn = tenant.rsplit(' ').next().and_then(|it| it.parse::<usize>().ok()).unwrap_or(0);
        parts.insert(tenant, cast.dress(request, |count| turn % count));
    });
    for (tenant, part) in parts.iter().filter(|(_, part)| !part.is_empty()) {
        bars::note(format_args!("note: the requests of {tenant} have {}", part.join(" and ")));
    }
    Ok(trace)
}
