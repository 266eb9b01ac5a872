//! Reading a prefix once for all the requests that share it.
//!
//! A *follower* is a request whose read has not begun, and whose next page another request, its
//! *leader*, is about to fill. The follower stays out of the leader's chunk, and takes the pages
//! from the prefix cache at that chunk's fence. If the follower is chosen for the read lane first,
//! the leader reads in its place.
//!
//! Who follows whom is worked out anew for each step. A follower therefore never waits for a leader
//! that has ended, has lost its slot or is held back by a rule: it reads the pages itself.
//!
//! With recurrent state, the pages are of use only up to a snapshot. A request then follows a
//! leader that is going to leave one, however many of the shared pages that leader has filled.

use super::{Context, primary, snapshots};
use crate::view::Attempt;
use crate::{Job, Tokens};

/// A read that should run in `follower`'s place, and the position up to which they share pages.
///
/// A leader publishes pages only at the end of its chunk, which may lie far beyond the shared part.
/// So it is chosen only if the rows that it must read first are at most 1.25 times the rows that
/// the follower saves, plus one page.
pub(super) fn leader_of<'a>(cx: Context<'a>, follower: &Job) -> Option<(&'a Job, Tokens)> {
    if follower.attempt != Attempt::Unstarted || cx.queue.is_starved(follower.id) {
        return None;
    }
    let memory = &cx.view.memory;
    let mut begun = cx.view.reading().filter(|job| job.attempt != Attempt::Unstarted);
    begun.find_map(|leader| {
        let end = supplied_end(cx, leader, follower)?;
        let saved = end - follower.written();
        let is_quick =
            rows_until(cx, leader, end) <= saved + Tokens(saved.0 / 4) + memory.positions_in(1);
        let tile = leader.tiles.begun().map(|begun| leader.tiles.of(begun.picture));
        let encodes_its_own = tile.is_some_and(|tile| tile.positions.start >= end);
        (is_quick && !encodes_its_own && primary::qualifies(cx, leader)).then_some((leader, end))
    })
}

/// Whether `job` should stay out of a chunk of `members`, because its next page will soon be in the
/// prefix cache: a member will fill that page, or a begun read fills it next.
pub(super) fn awaits_page<'a>(
    cx: Context<'_>,
    job: &Job,
    mut members: impl Iterator<Item = &'a Job>,
) -> bool {
    let memory = &cx.view.memory;
    let mut begun = cx.read_lane.begun().iter().map(|&id| &cx.view.jobs[id]);
    let has_caught_up = |other| memory.next_page(other) >= memory.next_page(job);
    let will_supply = |other: &Job| supplied_end(cx, other, job).is_some();
    job.attempt == Attempt::Unstarted
        && (members.any(will_supply)
            || begun.any(|other| has_caught_up(other) && will_supply(other)))
}

/// The position from which `follower` could start once `leader` has read that far, if `leader` has
/// yet to supply it with anything.
fn supplied_end(cx: Context<'_>, leader: &Job, follower: &Job) -> Option<Tokens> {
    let memory = &cx.view.memory;
    let end = memory.shared_end(leader, follower)?;
    match memory.is_recurrent() {
        true => snapshots::expected(cx, leader, end).filter(|&at| at > follower.written()),
        false => (memory.next_page(leader) <= memory.next_page(follower)).then_some(end),
    }
}

/// How many more rows must be read before `leader`'s pages up to position `end` are in the prefix
/// cache.
fn rows_until(cx: Context<'_>, leader: &Job, end: Tokens) -> Tokens {
    let Some(chunk) = cx.read_lane.chunk_of(leader.id) else { return end - leader.written() };
    let left = chunk.ends().map(|(id, own)| {
        let goal = if id == leader.id { own.max(end) } else { own };
        goal - cx.view.jobs[id].read
    });
    left.sum()
}
