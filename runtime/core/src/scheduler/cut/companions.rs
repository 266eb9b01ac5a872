//! Filling up a prompt's last chunk with other prompts, its companions.

use std::time::Duration;

use super::primary::{contenders, would_give_way};
use super::read::{draft_for, share_of};
use super::slice::Bounds;
use super::{Context, follow};
use crate::scheduler::state::Chunk;
use crate::{Cut, Draft, Job, Lane, Limit, Rows, Tokens};

/// Adds to `chunk` and `draft` each admitted prompt that fits whole, if the policy would read it
/// the same way as `primary`.
pub(super) fn add<'a>(
    cx: Context<'a>,
    chunk: &mut Chunk,
    primary: &Job,
    draft: &mut Draft<'a>,
    bounds: Bounds,
) {
    let Context { view, policy, read_lane, .. } = cx;
    let share = share_of(cx, primary);
    let paused = read_lane.begun().iter().rfind(|&&id| id != primary.id).map(|&id| &view.jobs[id]);
    // A chunk that can be sliced by layers needn't fit in one step. It may grow past the time
    // limit, up to twice its time without companions.
    let alone = view.predict(Lane::Read, &draft.work);
    let sliced = if bounds.by_layers { alone.saturating_mul(2) } else { Duration::ZERO };
    let time = bounds.time.map_or(Duration::MAX, |time| time.max(sliced));
    let (mut limit, first_companion) = (bounds.rows + bounds.riders.rows, draft.jobs.len());

    for job in contenders(cx).filter(|job| job.id != primary.id) {
        let rows = job.remaining().rows();
        let work = draft.work.with_rows_of(job, job.unwritten(), true);
        let fits = work.rows <= limit && view.predict(Lane::Read, &work) <= time;
        let is_busy = job.unencoded > Tokens::ZERO || read_lane.chunk_of(job.id).is_some();
        if !fits || !cx.is_ready(job) || is_busy {
            continue;
        }
        let companions = draft.jobs[first_companion..].iter().copied();
        if follow::awaits_page(cx, job, companions.chain([primary])) {
            draft.followers.push(job);
            continue;
        }
        let own = policy.limit(view, &draft_for(cx, job, share));
        let own = own.map_or(Limit::default(), |answer| answer.advice);
        let own_limit = limit.min(own.rows.unwrap_or(Rows::MAX));
        let takes_whole = |cut: Cut| cut.rows >= rows && !cut.by_layers;
        if work.rows <= own_limit
            && own.time.is_none_or(|own| bounds.time.is_some_and(|time| time <= own))
            && share_of(cx, job) == share
            && policy.split(view, job, own_limit).is_none_or(|it| takes_whole(it.advice))
            && paused.is_none_or(|paused| would_give_way(cx, paused, job))
            && policy.bars(view, job, draft).is_none()
        {
            limit = own_limit;
            chunk.add(job.id, job.unwritten());
            draft.add(job);
        }
    }
}
