//! Compares each rule's advice with the step that was launched, to explain the chunk's size and
//! its snapshots.

use itertools::Itertools;
use laneway::policy::{Advice, Opinion};
use laneway::{Limit, Rows, Step, Tokens, View};
use serde::Serialize;

/// Consecutive chunks of one size, cut for the same reasons.
#[derive(Serialize)]
pub struct ChunkRun {
    pub chunks: usize,
    pub tokens: u32,
    pub verdicts: Vec<Verdict>,
}

/// One rule's advice, and its outcome: it `decided` the size, was `followed` or was `overruled`.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Verdict {
    pub rule: String,
    pub advice: String,
    pub outcome: &'static str,
}

/// A snapshot of recurrent state after this many tokens, with the first rule that asked for it, if
/// one did.
#[derive(Serialize)]
pub struct PlannedSnapshot {
    pub tokens: u32,
    pub rule: Option<String>,
}

impl PlannedSnapshot {
    /// The snapshots that `step` takes.
    pub fn of(step: &Step, opinions: &[Opinion]) -> Vec<Self> {
        let accesses = step.pieces.iter().filter_map(|piece| piece.state.as_ref());
        let explain = |at: Tokens| {
            let asks =
                |it: &&Opinion| matches!(it.advice, Advice::Snapshot(it, true) if it.at == at);
            Self { tokens: at.0, rule: opinions.iter().find(asks).map(|it| it.rule.to_string()) }
        };
        accesses.flat_map(|access| &access.snapshots).map(|it| explain(it.at)).collect()
    }
}

impl ChunkRun {
    /// Explains the chunk in `step`, which was limited to `limit` rows.
    pub fn of(view: &View, step: &Step, limit: Rows, opinions: &[Opinion]) -> Self {
        let (rows, cap) = (step.rows(), view.capabilities().lendable_rows());
        let split = opinions.iter().position(|it| matches!(it.advice, Advice::Split(_)));
        let share = opinions.iter().find(|it| matches!(it.advice, Advice::Share(_)));
        let of_limit = |most: Rows| match most {
            _ if most > limit => "overruled",
            _ if most == rows => "decided",
            _ => "followed",
        };
        let said = opinions.iter().enumerate().filter_map(|(at, Opinion { rule, advice, .. })| {
            let outcome = match advice {
                Advice::Limit(Limit { rows: Some(most), .. }) => of_limit(*most),
                Advice::Split(cut) if Some(at) != split || cut.rows > limit => "overruled",
                Advice::Split(_) if rows < limit && step.sampled().next().is_none() => "decided",
                Advice::Split(_) => "followed",
                Advice::Share(_) if share.is_some_and(|it| it.advice == *advice) => "followed",
                Advice::Share(_) => "overruled",
                _ => return None,
            };
            Some(Verdict { rule: rule.to_string(), advice: advice.to_string(), outcome })
        });
        // Drop duplicates, because the scheduler can ask a question more than once about one step.
        let mut verdicts: Vec<_> = said.unique().collect();
        if cap < Rows::MAX {
            let outcome = if cap == rows { "decided" } else { "followed" };
            let advice = format!("at most {cap}");
            verdicts.push(Verdict { rule: "the lend cap".into(), advice, outcome });
        }
        if verdicts.iter().all(|verdict| verdict.outcome != "decided") {
            let advice = format!("{rows} left");
            verdicts.push(Verdict { rule: "the prompt".into(), advice, outcome: "decided" });
        }
        verdicts.sort_by_key(|verdict| verdict.outcome);
        Self { chunks: 1, tokens: rows.0, verdicts }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.tokens == other.tokens && self.verdicts == other.verdicts
    }
}
