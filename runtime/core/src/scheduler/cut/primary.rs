//! Choosing the primary read: the request whose prompt the read lane takes next.
//!
//! A read that has begun keeps the lane until it is done or gives way. A read that gave way gets
//! the lane back when the read that it gave way to is done.

use std::sync::Arc;

use super::{Context, IdleReason};
use crate::{Draft, Job, Lane, Occasion, Pause, Purpose};

pub(crate) fn choose(cx: Context<'_>) -> Result<&Job, IdleReason> {
    if let Some(job) = cx.starved_among(&cx.view.jobs.reading).find(|job| can_read(cx, job)) {
        return Ok(job);
    }
    let mut first_bar = None;
    let mut qualifies = |job: &&Job| {
        can_read(cx, job) && {
            let bar = barred_by(cx, job);
            first_bar = first_bar.or(bar);
            bar.is_none()
        }
    };
    let begun = cx.read_lane.begun().iter().rev();
    let incumbent = begun.map(|&id| &cx.view.jobs[id]).find(&mut qualifies);
    let mut contenders = contenders(cx).filter(qualifies);
    let primary = match incumbent {
        Some(read) => contenders.find(|job| would_give_way(cx, read, job)).or(incumbent),
        None => contenders.next(),
    };
    primary.ok_or_else(|| IdleReason::by(first_bar))
}

/// The reads that have a slot but have not yet begun on the read lane, as the policy ranks them.
pub(super) fn contenders(cx: Context<'_>) -> impl Iterator<Item = &Job> {
    let waiting = cx.view.reading().filter(|job| !cx.read_lane.begun().contains(&job.id));
    cx.policy.rank(cx.view, waiting, Purpose::Serve).map(|id| &cx.view.jobs[id])
}

/// Whether `job` could be the primary read of a step that starts now.
pub(super) fn qualifies(cx: Context<'_>, job: &Job) -> bool {
    can_read(cx, job) && barred_by(cx, job).is_none()
}

/// The rule that keeps `job` from being the first request in a read step, if any does.
pub(crate) fn barred_by<'a>(cx: Context<'a>, job: &Job) -> Option<&'a Arc<str>> {
    cx.policy.bars(cx.view, job, &Draft::new(Lane::Read, cx.view.capabilities.layers()))
}

pub(super) fn would_give_way(cx: Context<'_>, read: &Job, to: &Job) -> bool {
    read.yielding
        || match cx.policy.pause(cx.view, read, Occasion::Waiting(to)) {
            Some(answer) => answer.advice == Pause::GiveWay,
            None => cx.policy.prefers(cx.view, to, read).is_some(),
        }
}

/// Whether `job` may be in a step that starts now, and so may every other request in a chunk that
/// it has begun.
fn can_read(cx: Context<'_>, job: &Job) -> bool {
    let mut others = cx.read_lane.chunk_of(job.id).into_iter().flat_map(|chunk| chunk.members());
    cx.is_ready(job) && others.all(|id| cx.is_ready(&cx.view.jobs[id]))
}
