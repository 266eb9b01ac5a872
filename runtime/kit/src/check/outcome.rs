//! The result of a check, and how it is printed.

use std::fmt;
use std::sync::Arc;

use crate::{Case, Violation};

/// What a passing check covered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// How many cases were run.
    pub cases: u64,
    /// How many requests all the cases sent.
    pub requests: u64,
    /// How many requests were refused. No promise is tested on a refused request.
    pub refused: u64,
    /// How many of the refusals were by the policy's rules. The others didn't fit the simulated
    /// device.
    pub refused_by_rules: u64,
    /// How many steps were simulated.
    pub steps: u64,
    /// How many opinions each rule gave, in the policy's order. A rule with none was not tested.
    pub opinions: Vec<(Arc<str>, u64)>,
    /// How many decisions would have been different without each rule, in the policy's order.
    pub changes: Vec<(Arc<str>, u64)>,
    /// A warning for each of the policy's comparisons that was never true, or never false.
    pub unreached: Vec<String>,
    /// How many times each promise was checked, in the policy's order. One with zero was not
    /// tested.
    pub promises: Vec<(Arc<str>, u64)>,
    /// For each tracked situation, such as a preemption, the number of cases in which it arose.
    /// Those added by [`Check::require`](crate::Check::require) come last.
    pub situations: Vec<(Arc<str>, u64)>,
}

/// Why a check failed.
///
/// `Debug` prints the same as `Display`, so that a test that unwraps the error shows the case's log.
#[derive(Clone, derive_more::Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum CheckError {
    /// A case violated an invariant or a promise.
    #[debug("{self}")]
    #[error("the policy {0}")]
    Broken(Box<Counterexample>),
    /// No case failed, but a required situation never arose.
    #[debug("{self}")]
    #[error("no case had the required situation `{situation}`: run more cases, or adapt them")]
    Vacuous {
        /// The name of the situation.
        situation: Arc<str>,
    },
}

/// A small case that a policy fails.
#[derive(Clone, Debug, derive_more::Display, PartialEq)]
#[display(
    "fails {}\n\n{story}\n\nSeed {seed} replays this{}.",
    violation.name(),
    case.profile().map_or("", |_| " on the same profile")
)]
#[non_exhaustive]
pub struct Counterexample {
    /// The first violation in the case.
    pub violation: Violation,
    /// The case's seed. A check started from this seed fails in the same way on its first case.
    pub seed: u64,
    /// The case, after shrinking.
    pub case: Case,
    /// A readable log of the case: its device, its requests, the rules' opinions and the violation.
    pub story: String,
}

/// A rule that gives this many opinions per changed decision is reported as having almost no
/// effect.
const FUTILE: u64 = 10_000;

impl Summary {
    fn opinions_of(&self, rule: usize) -> u64 {
        self.opinions.get(rule).map_or(0, |(_, count)| *count)
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        let rules = self.changes.iter().enumerate().filter_map(|(rule, (name, changes))| {
            let how = match (*changes, self.opinions_of(rule)) {
                (0, 0) => "no decision: it never had an opinion".into(),
                (0, _) => "no decision: each would have been the same without it".into(),
                (changes, opinions) if opinions / changes < FUTILE => return None,
                (changes, opinions) => {
                    format!("almost no decision: only {changes}, with {opinions} opinions")
                }
            };
            Some(format!("{name} changed {how}"))
        });
        rules.chain(self.unreached.iter().map(|line| format!("{line}, so that side is not tested")))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cases, requests, refused, refused_by_rules, steps, .. } = self;
        writeln!(f, "passed {cases} cases, with {requests} requests in {steps} simulated steps")?;
        let share = 100.0 * *refused as f64 / (*requests).max(1) as f64;
        write!(
            f,
            "{refused} of the requests ({share:.1}%) were refused, {refused_by_rules} of them by the \
             policy. No promise covers a refused request."
        )?;

        let Self { changes, promises, situations, .. } = self;
        let rows = changes.iter().chain(promises).chain(situations);
        let width = rows.map(|(name, _)| name.chars().count()).max().unwrap_or_default();
        for (heading, unit, rows) in [
            ("rule", "decisions changed", changes),
            ("promise", "applied", promises),
            ("situation", "cases", situations),
        ] {
            if !rows.is_empty() {
                write!(f, "\n\n{heading:width$}  {unit:>17}")?;
            }
            for (index, (name, count)) in rows.iter().enumerate() {
                let remark = match count {
                    0 if heading == "rule" && self.opinions_of(index) > 0 => "  no effect",
                    0 => "  not tested",
                    _ => "",
                };
                write!(f, "\n{name:width$}  {count:>17}{remark}")?;
            }
        }
        for (index, warning) in self.warnings().enumerate() {
            write!(f, "{}\nwarning: {warning}", if index == 0 { "\n" } else { "" })?;
        }
        Ok(())
    }
}
