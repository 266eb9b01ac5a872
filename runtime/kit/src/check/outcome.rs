//! What a check comes to, and how that prints.

use std::fmt;
use std::sync::Arc;

use crate::{Case, Violation};

/// What a check that passed has covered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// How many cases were run.
    pub cases: u64,
    /// How many requests they sent.
    pub requests: u64,
    /// How many of those were refused. No promise was tested on them.
    pub refused: u64,
    /// How many of those refusals were the policy's. The other requests did not fit their devices.
    pub refused_by_rules: u64,
    /// How many steps they took.
    pub steps: u64,
    /// How many opinions each rule had, in written order. One that had none has not been tested.
    pub opinions: Vec<(Arc<str>, u64)>,
    /// How many decisions would have been different without each rule, in written order.
    pub changes: Vec<(Arc<str>, u64)>,
    /// A sentence for each of the policy's comparisons that no case was on both sides of.
    pub unreached: Vec<String>,
    /// How many times each promise applied, in written order. One that never did has not been tested.
    pub promises: Vec<(Arc<str>, u64)>,
    /// In how many cases each situation arose. The required ones come last.
    pub situations: Vec<(Arc<str>, u64)>,
}

/// Why a check failed.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub enum CheckError {
    /// A case broke something.
    Broken(Box<Counterexample>),
    /// Nothing was broken, but a required situation never arose.
    Vacuous {
        /// Its name.
        situation: Arc<str>,
    },
}

/// A small case that a policy fails.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Counterexample {
    /// The first thing that went wrong.
    pub violation: Violation,
    /// A check that starts from this seed fails in the same way at its first case.
    pub seed: u64,
    /// The case, after shrinking.
    pub case: Case,
    /// Its device, who came, what the rules said, and what broke.
    pub story: String,
}

/// A rule with more opinions than this for each decision that it changes has next to no effect.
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

impl fmt::Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { violation, seed, story, .. } = self;
        write!(f, "fails {}\n\n{story}\n\nSeed {seed} replays this.", violation.name())
    }
}

impl fmt::Display for CheckError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Broken(found) => write!(f, "the policy {found}"),
            Self::Vacuous { situation } => write!(
                f,
                "no case had the required situation `{situation}`: run more cases, or adapt them"
            ),
        }
    }
}

/// As `Display`, so that a test that unwraps it prints the story.
impl fmt::Debug for CheckError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for CheckError {}
