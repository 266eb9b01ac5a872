//! Prints the figures of several policies side by side, as a table or as JSON.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, ensure};
use laneway_testkit::figures::{Figures, Spread};
use laneway_testkit::requests::Story;
use serde::Serialize;

use crate::output;
use crate::table::{Table, per_second, percent, rate, time};

/// The most tenants that get rows in the table.
const TENANTS: usize = 8;

/// The last line of a report whose figures come from the simulator.
pub const SIMULATED: &str = "Every figure is simulated; none was measured.";

pub struct Report<'a> {
    /// Where the policies ran, and whether that was simulated.
    pub machine: &'a str,
    pub rate_scale: f64,
    pub columns: Vec<(&'a str, Figures)>,
    /// For each column, the story that `--explain` asked for.
    pub stories: Vec<Option<Story>>,
}

#[derive(Serialize)]
struct Object<'a> {
    policy: &'a str,
    machine: &'a str,
    rate_scale: f64,
    /// The share of requests, from 0 to 1, that were refused and so don't count in any of the
    /// times.
    refused_share: f64,
    /// Caveats about the times, such as that some requests were refused.
    warnings: Vec<String>,
    #[serde(flatten)]
    figures: &'a Figures,
    #[serde(skip_serializing_if = "Option::is_none")]
    story: &'a Option<Story>,
}

impl Report<'_> {
    pub fn json(&self) -> serde_json::Result<String> {
        let Self { machine, rate_scale, .. } = *self;
        let objects = self.columns.iter().zip(&self.stories).map(|((policy, figures), story)| {
            let (refused_share, warnings) = (refused_share(figures), warnings(figures));
            Object { policy, machine, rate_scale, refused_share, warnings, figures, story }
        });
        output::one_or_list(&Vec::from_iter(objects))
    }

    /// Fails if any policy has violations.
    pub fn verdict(&self) -> Result<()> {
        violations(self.columns.iter().map(|(policy, figures)| (*policy, figures)))
    }

    /// The tenants to show: those with the most requests, sorted by name. None are shown if there is
    /// only one.
    fn tenants(&self) -> Vec<&str> {
        let mut requests = BTreeMap::<&str, u64>::new();
        for (tenant, figures) in self.columns.iter().flat_map(|(_, figures)| &figures.tenants) {
            *requests.entry(tenant).or_default() += figures.requests;
        }
        let mut tenants: Vec<_> = requests.keys().copied().collect();
        tenants.sort_by_key(|tenant| Reverse(requests[tenant]));
        tenants.truncate(if tenants.len() > 1 { TENANTS } else { 0 });
        tenants.sort_unstable();
        tenants
    }

    fn table(&self) -> Table {
        let mut table = Table::new(self.machine, self.columns.iter().map(|(policy, _)| policy));
        let mut row = |name: &str, cell: &dyn Fn(&Figures) -> String| {
            table.row(name, self.columns.iter().map(|(_, figures)| cell(figures)));
        };
        row("requests", &|it| it.requests.to_string());
        row("finished", &|it| it.finished.to_string());
        row("refused", &|it| it.refused.to_string());
        row("cancelled", &|it| it.cancelled.to_string());
        row("failed", &|it| it.failed.to_string());
        row("violations", &|it| it.violations.to_string());
        row("preemptions", &|it| it.preemptions.to_string());
        let has_targets = self.columns.iter().any(|(_, figures)| figures.with_targets > 0);
        if has_targets {
            row("attainment", &|it| percent(it.attainment));
            row("goodput", &|it| per_second(it.goodput));
            row("missed on the first token", &|it| it.missed.first_token.to_string());
            row("missed on a gap", &|it| it.missed.gap.to_string());
            row("missed by going unanswered", &|it| it.missed.unanswered.to_string());
        }
        if self.columns.iter().any(|(_, figures)| figures.refused > 0) {
            row("refused, and left out of the times", &|it| {
                format!("{:.1}%", 100.0 * refused_share(it))
            });
        }
        row("first token, median", &|it| figure(it.first_token, |it| it.p50));
        row("first token, 99th percentile", &|it| figure(it.first_token, |it| it.p99));
        row("first token, longest", &|it| figure(it.first_token, |it| it.max));
        row("pause, median", &|it| figure(it.pause, |it| it.p50));
        row("pause, 99th percentile", &|it| figure(it.pause, |it| it.p99));
        row("pause, longest", &|it| figure(it.pause, |it| it.max));
        row("gap, median", &|it| figure(it.gap, |it| it.p50));
        row("gap, 99th percentile", &|it| figure(it.gap, |it| it.p99));
        row("gap, longest", &|it| figure(it.gap, |it| it.max));
        row("last token, median", &|it| figure(it.latency, |it| it.p50));
        row("throughput, prompts", &|it| rate(it.throughput.prompt_tokens_per_second));
        row("throughput, answers", &|it| rate(it.throughput.output_tokens_per_second));
        row("prompts from the cache", &|it| {
            format!("{:.1}%", 100.0 * it.cached_tokens as f64 / it.prompt_tokens.max(1) as f64)
        });
        if self.columns.iter().any(|(_, figures)| figures.snapshots.is_some()) {
            row("snapshots of state", &|it| it.snapshots.unwrap_or_default().to_string());
        }
        row("whole run", &|it| time(it.seconds));
        for tenant in self.tenants() {
            let own = |it: &Figures| it.tenants.get(tenant).copied().unwrap_or_default();
            let spread = |it: &Figures| own(it).first_token;
            // Escape the name, because a trace could put terminal control codes in it.
            let name = laneway_testkit::printable(tenant);
            row(&format!("{name}: first token, median"), &|it| figure(spread(it), |it| it.p50));
            row(&format!("{name}: first token, longest"), &|it| figure(spread(it), |it| it.max));
            if has_targets {
                row(&format!("{name}: attainment"), &|it| percent(own(it).attainment));
                row(&format!("{name}: goodput"), &|it| per_second(own(it).goodput));
            }
        }
        table
    }
}

/// Fails if the figures of any policy have violations.
pub fn violations<'a>(runs: impl Iterator<Item = (&'a str, &'a Figures)>) -> Result<()> {
    let failed = runs.filter(|(_, figures)| figures.violations > 0);
    let failed: Vec<_> = failed.map(|(policy, _)| policy).collect();
    ensure!(failed.is_empty(), "there were violations under {}", failed.join(" and "));
    Ok(())
}

/// The violations that are printed under a table.
pub fn first_violations(figures: &Figures) -> impl Iterator<Item = &String> {
    figures.first_violations.iter().take(3)
}

fn refused_share(figures: &Figures) -> f64 {
    figures.refused as f64 / figures.requests.max(1) as f64
}

/// Caveats about what the figures leave out.
pub fn warnings(figures: &Figures) -> Vec<String> {
    refusals(figures).into_iter().chain(untargeted(figures)).collect()
}

/// A warning if only some requests had targets, because the others raise the attainment.
fn untargeted(figures: &Figures) -> Option<String> {
    let Figures { with_targets, without_targets, requests, .. } = *figures;
    (with_targets > 0 && without_targets > 0).then(|| {
        format!("{without_targets} of {requests} requests have no target, and attain if they are answered at all")
    })
}

/// A warning if requests were refused. A policy can make its times look good by refusing every
/// request that would have to wait.
fn refusals(figures: &Figures) -> Option<String> {
    let (Figures { refused, requests, .. }, percent) = (figures, 100.0 * refused_share(figures));
    (*refused > 0).then(|| {
        format!("{refused} of {requests} requests ({percent:.1}%) were refused; the times and promises leave them out")
    })
}

/// Formats one of the times of `spread`, if it has any.
pub fn figure(spread: Spread, pick: fn(Spread) -> f64) -> String {
    if spread.count == 0 { "none".into() } else { time(pick(spread)) }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.table())?;
        for (policy, figures) in &self.columns {
            for warning in warnings(figures) {
                writeln!(f, "{policy}: {warning}")?;
            }
            for (reason, count) in &figures.reasons {
                writeln!(f, "{policy}: {count} not answered, the first because {reason}")?;
            }
            for violation in first_violations(figures) {
                writeln!(f, "{policy}: {violation}")?;
            }
        }
        self.stories.iter().flatten().try_for_each(|story| write!(f, "\n{story}"))?;
        match self.columns.iter().any(|(_, figures)| figures.simulated) {
            true => writeln!(f, "{SIMULATED}"),
            false => Ok(()),
        }
    }
}
