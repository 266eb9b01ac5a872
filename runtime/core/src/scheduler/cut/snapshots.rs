//! Choosing where a step's rows leave snapshots of their requests' recurrent state.
//!
//! The scheduler finds the landmarks that the rows pass, and the policy says which of them, and of
//! the other page boundaries, get a snapshot. That is settled when the rows enter the first layer,
//! since every layer must write its part. No chunk is cut for a snapshot.

use super::Context;
use crate::view::Attempt;
use crate::{Boundary, Job, Landmark, Piece, Tokens};

/// How many of the queue's earliest requests a read is compared with, so that a long queue doesn't
/// slow every step. A branch that is missed is found later, where the cached pages end.
const LOOKAHEAD: usize = 256;

/// The boundaries among `piece`'s rows at which the policy wants snapshots, the most useful first.
/// A position may be listed more than once.
pub(crate) fn wanted(cx: Context<'_>, piece: &Piece) -> Vec<Boundary> {
    let (memory, job) = (&cx.view.memory, &cx.view.jobs[piece.id]);
    let passed: Vec<_> = memory.boundaries(job, &piece.positions).collect();
    if passed.is_empty() {
        return Vec::new();
    }
    let (branches, prompt_ends) = match piece.decodes {
        true => Default::default(),
        false => (branches(cx, job), memory.prompt_ends(job)),
    };
    let answer_end = Some(memory.boundary_by(job, job.length())).filter(|&at| at > job.prompt);
    let marked = |landmark| move |at| Boundary { at, landmark };
    let candidates = (branches.into_iter().map(marked(Some(Landmark::Branch))))
        .chain(prompt_ends.into_iter().map(marked(Some(Landmark::Prompt))))
        .chain(passed.iter().copied().map(marked(None)))
        .chain(answer_end.map(marked(Some(Landmark::Answer))));
    candidates
        .filter(|boundary| passed.binary_search(&boundary.at).is_ok())
        .filter(|&boundary| cx.policy.wants_snapshot(cx.view, job, boundary))
        .collect()
}

/// The position of the last snapshot that `leader` will leave for a follower which shares its
/// pages up to `shared_end`, as far as can be known now.
pub(super) fn expected(cx: Context<'_>, leader: &Job, shared_end: Tokens) -> Option<Tokens> {
    let memory = &cx.view.memory;
    let at = memory.boundary_by(leader, shared_end);
    let wants = |it| cx.policy.wants_snapshot(cx.view, leader, Boundary { at, landmark: Some(it) });
    let will_begin = memory.can_branch_at(leader, at)
        && (wants(Landmark::Branch)
            || memory.prompt_ends(leader).contains(&at) && wants(Landmark::Prompt));
    if will_begin { Some(at) } else { memory.last_unfinished(leader, at) }
}

/// The positions at which other prompts part from `read`'s, in order: where the cached pages end,
/// and where each request that has yet to be read stops sharing its pages.
fn branches(Context { view, .. }: Context<'_>, read: &Job) -> Vec<Tokens> {
    let others = view.reading().chain(view.waiting().take(LOOKAHEAD));
    let unread = others.filter(|job| job.attempt == Attempt::Unstarted && job.id != read.id);
    let partings = unread.filter_map(|job| {
        let end = view.memory.boundary_by(read, view.memory.shared_end(read, job)?);
        (end > job.cached).then_some(end)
    });
    let mut branches: Vec<_> = partings.chain([view.memory.cached_pages_end(read)]).collect();
    branches.sort_unstable();
    branches.dedup();
    branches
}
