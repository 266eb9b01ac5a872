//! Prints the capacities of several policies side by side, as a table and a plot, or as JSON.

use std::fmt;

use anyhow::{Result, ensure};
use laneway_testkit::capacity::{Capacity, Outcome, Plot};
use laneway_testkit::figures::Figures;
use serde::Serialize;

use crate::output;
use crate::table::{Table, per_second, percent};
use crate::traffic::report::{SIMULATED, figure, first_violations, violations, warnings};

pub struct Report<'a> {
    /// The machine that was simulated.
    pub machine: &'a str,
    pub columns: Vec<(&'a str, Capacity)>,
}

#[derive(Serialize)]
struct Object<'a> {
    policy: &'a str,
    machine: &'a str,
    simulated: bool,
    #[serde(flatten)]
    capacity: Capacity,
}

impl Report<'_> {
    pub fn json(&self) -> serde_json::Result<String> {
        let objects = self.columns.iter().map(|(policy, capacity)| {
            let mut capacity = capacity.clone();
            capacity.warnings = all_warnings(&capacity);
            Object { policy, machine: self.machine, simulated: true, capacity }
        });
        output::one_or_list(&Vec::from_iter(objects))
    }

    pub fn plot(&self) -> Plot {
        Plot::new(self.machine, self.columns.iter().map(|(policy, capacity)| (*policy, capacity)))
    }

    /// Fails if any policy has violations, or if none has a highest rate.
    pub fn verdict(&self) -> Result<()> {
        violations(self.columns.iter().map(|(policy, capacity)| (*policy, &capacity.figures)))?;
        let has = |outcome| self.columns.iter().any(|(_, capacity)| capacity.outcome == outcome);
        let cause = match (has(Outcome::NoRateAttains), has(Outcome::EveryRateAttains)) {
            (true, false) => "no rate attains",
            (false, true) => "every rate attains",
            _ => "under each policy, either no rate attains or every rate does",
        };
        ensure!(has(Outcome::Found), "there is no highest rate: {cause}");
        Ok(())
    }

    fn table(&self) -> Table {
        let mut table = Table::new(self.machine, self.columns.iter().map(|(policy, _)| policy));
        let capacities = || self.columns.iter().map(|(_, capacity)| capacity);
        let rates = capacities().map(|it| match (it.requests_per_second, it.outcome) {
            (Some(rate), _) => per_second(rate),
            (None, Outcome::NoRateAttains) => "no rate attains".into(),
            (None, _) => "every rate attains".into(),
        });
        table.row("capacity", rates);
        if capacities().all(|it| it.rate_scale.is_none()) {
            return table;
        }
        let mut row = |name: &str, cell: &dyn Fn(f64, &Figures) -> String| {
            let cells = capacities().map(|it| it.rate_scale.map(|scale| cell(scale, &it.figures)));
            table.row(name, cells.map(|cell| cell.unwrap_or("none".into())));
        };
        // The scale is printed in full, so that `simulate --rate-scale` repeats the very same run.
        row("rate scale", &|scale, _| scale.to_string());
        row("attainment", &|_, it| percent(it.attainment));
        row("goodput", &|_, it| per_second(it.goodput));
        row("missed on the first token", &|_, it| it.missed.first_token.to_string());
        row("missed on a gap", &|_, it| it.missed.gap.to_string());
        row("missed by going unanswered", &|_, it| it.missed.unanswered.to_string());
        row("first token, 99th percentile", &|_, it| figure(it.first_token, |it| it.p99));
        row("gap, 99th percentile", &|_, it| figure(it.gap, |it| it.p99));
        row("violations", &|_, it| it.violations.to_string());
        table
    }
}

/// The search's warnings, and those of the run at the rate that it found.
fn all_warnings(capacity: &Capacity) -> Vec<String> {
    let of_run = capacity.rate_scale.into_iter().flat_map(|_| warnings(&capacity.figures));
    capacity.warnings.iter().cloned().chain(of_run).collect()
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.table())?;
        if self.columns.iter().any(|(_, capacity)| capacity.outcome == Outcome::Found) {
            writeln!(f, "{}", self.plot())?;
        }
        for (policy, capacity) in &self.columns {
            for line in all_warnings(capacity).iter().chain(first_violations(&capacity.figures)) {
                writeln!(f, "{policy}: {line}")?;
            }
        }
        writeln!(f, "{SIMULATED}")
    }
}
