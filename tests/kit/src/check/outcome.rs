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
    /// How many steps they took.
    pub steps: u64,
    /// How many opinions each rule had, in written order. One that had none has not been tested.
    pub opinions: Vec<(Arc<str>, u64)>,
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

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cases, requests, steps, opinions, promises, situations } = self;
        write!(f, "passed {cases} cases, with {requests} requests in {steps} simulated steps")?;
        let rows = opinions.iter().chain(promises).chain(situations);
        let width = rows.map(|(name, _)| name.chars().count()).max().unwrap_or_default();
        for (heading, unit, rows) in [
            ("rule", "opinions", opinions),
            ("promise", "applied", promises),
            ("situation", "cases", situations),
        ] {
            if !rows.is_empty() {
                write!(f, "\n\n{heading:width$}  {unit:>8}")?;
            }
            for (name, count) in rows {
                let remark = if *count == 0 { "  not tested" } else { "" };
                write!(f, "\n{name:width$}  {count:>8}{remark}")?;
            }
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
