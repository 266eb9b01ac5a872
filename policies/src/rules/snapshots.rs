//! `snapshot_at`, `snapshot_every` and `no_snapshots`: say where a request's recurrent state is
//! copied into the prefix cache. They do nothing for a model without such state.

use derive_setters::Setters;
use itertools::Itertools;
use laneway_core::{Boundary, Job, Landmark, Policy, Question, Questions, Tokens, View};

/// Takes or refuses a snapshot at each [`Landmark`] that its setters name, and has no opinion on
/// the others. In text: `snapshot_at(prompt: true, answer: true, branch: true)`.
///
/// A policy without this rule takes snapshots at prompts and branches. Adding answers is good for
/// agents and chats that send an answer back unchanged, and for streams that are preempted. It
/// costs each stream one more state, and a copy of it for every page.
pub fn snapshot_at() -> SnapshotAt {
    SnapshotAt { prompt: None, answer: None, branch: None }
}

/// The rule that [`snapshot_at`] makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Setters)]
#[setters(strip_option)]
pub struct SnapshotAt {
    /// Whether to take snapshots where a prompt ends.
    prompt: Option<bool>,
    /// Whether to keep a snapshot at the end of an answer, as it grows.
    answer: Option<bool>,
    /// Whether to take snapshots where prompts are seen to part.
    branch: Option<bool>,
}

impl SnapshotAt {
    fn opinion(&self, landmark: Landmark) -> Option<bool> {
        match landmark {
            Landmark::Prompt => self.prompt,
            Landmark::Answer => self.answer,
            Landmark::Branch => self.branch,
            _ => None,
        }
    }
}

impl Policy for SnapshotAt {
    fn name(&self) -> String {
        let setting = |&landmark| Some(format!("{landmark}: {}", self.opinion(landmark)?));
        format!("snapshot_at({})", Landmark::ALL.iter().filter_map(setting).join(", "))
    }

    fn answers(&self) -> Questions {
        Question::Snapshot.into()
    }

    fn snapshot(&self, _: &View, _: &Job, boundary: Boundary) -> Option<bool> {
        self.opinion(boundary.landmark?)
    }
}

/// Takes a snapshot at the first page boundary at or after each multiple of `tokens`. In text:
/// `snapshot_every(4_096)`.
///
/// Good where prompts are edited in the middle, or a long read may be preempted: at most `tokens`
/// tokens are then read again. It does badly with a short interval, because each snapshot evicts
/// another. One request gets at most a quarter of the states this way, for its first intervals.
pub fn snapshot_every(tokens: Tokens) -> SnapshotEvery {
    SnapshotEvery { tokens }
}

/// The rule that [`snapshot_every`] makes.
#[derive(Clone, Copy, Debug)]
pub struct SnapshotEvery {
    tokens: Tokens,
}

impl Policy for SnapshotEvery {
    fn name(&self) -> String {
        format!("snapshot_every({})", self.tokens.0)
    }

    fn answers(&self) -> Questions {
        Question::Snapshot.into()
    }

    fn snapshot(&self, view: &View, _: &Job, boundary: Boundary) -> Option<bool> {
        let past_multiple = Tokens(boundary.at.0.checked_rem(self.tokens.0)?);
        let is_due = boundary.landmark.is_none() && past_multiple < view.capabilities().page_size;
        is_due.then_some(true)
    }
}

/// Takes no snapshots, whatever other rules say. In text: `no_snapshots`.
///
/// Good under a `when`, for requests that nothing will continue, such as a batch of documents to
/// classify. They can still start from other requests' snapshots. It does badly for requests that
/// share a prefix, since each then reads all of it.
pub fn no_snapshots() -> NoSnapshots {
    NoSnapshots(())
}

/// The rule that [`no_snapshots`] makes.
#[derive(Clone, Copy, Debug)]
pub struct NoSnapshots(());

impl Policy for NoSnapshots {
    fn name(&self) -> String {
        "no_snapshots".into()
    }

    fn answers(&self) -> Questions {
        Question::Snapshot.into()
    }

    fn snapshot(&self, _: &View, _: &Job, _: Boundary) -> Option<bool> {
        Some(false)
    }
}
