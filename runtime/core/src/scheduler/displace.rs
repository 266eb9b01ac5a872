//! Whether a waiting request fits, and which others would have to lose their slot, pages or
//! recurrent state for it.

use super::Context;
use crate::{Displace, Job, Occasion, PageId, Pages, Pause, Purpose, RequestId, Tokens, View};

/// A request that must make way, and whether it is parked or evicted.
pub(super) type Displacement = (RequestId, Displace);

/// The displacements that would let a request be admitted. The list is empty if it fits already.
/// Returns `None` if all the allowed displacements would not be enough, so that nobody is displaced
/// in vain.
pub(super) fn needed_for(
    cx: Context<'_>,
    id: RequestId,
    just_admitted: &[RequestId],
) -> Option<Vec<Displacement>> {
    let (view, job) = (cx.view, &cx.view.jobs[id]);
    let (mut needs_slot, needs_state) = (view.free_slots() == 0, view.memory.lacks_state(job));
    if !needs_slot
        && !needs_state
        && shortfall(view, job, &view.memory.reusable(job)) == Pages::ZERO
    {
        return Some(Vec::new());
    }
    let holders = candidates(cx, job, just_admitted);
    if holders.is_empty() {
        return None;
    }

    let reusable = view.memory.reusable(job);
    let (mut short, mut victims) = (shortfall(view, job, &reusable), Vec::new());
    for &(holder, may) in &holders {
        if short > Pages::ZERO && may == Displace::Evict {
            let freed = view.memory.freed_by(holder, &reusable);
            if freed > Pages::ZERO {
                short -= freed;
                needs_slot &= holder.slot.is_none();
                victims.push((holder.id, Displace::Evict));
            }
        }
    }
    // Any eviction frees a state, and parking frees none. Nobody is evicted for a state while a
    // snapshot is busy, since that snapshot can be evicted instead once its steps are done.
    if needs_state && victims.is_empty() {
        if view.memory.has_busy_snapshot(view.reading()) {
            return None;
        }
        let (holder, _) = holders.iter().find(|&&(_, may)| may == Displace::Evict)?;
        needs_slot &= holder.slot.is_none();
        victims.push((holder.id, Displace::Evict));
    }
    if needs_slot {
        let mut running = holders.iter().filter(|(holder, _)| holder.slot.is_some());
        victims.push(running.find_map(
            |&(holder, may)| match cx.read_lane.shares_chunk(holder.id) {
                false => Some((holder.id, Displace::Park)),
                // A holder that shares a chunk is preempted or left alone, because the chunk's
                // other requests couldn't go on while it was parked.
                true => (may == Displace::Evict).then_some((holder.id, may)),
            },
        )?);
    }
    (short == Pages::ZERO).then_some(victims)
}

/// Whether a displacement must wait for a step's fence. It must if the request to be displaced is
/// in a step. A preemption must also wait while guesses hold pages, because freeing those pages may
/// make it unnecessary.
pub(super) fn must_wait(view: &View, &(victim, how): &Displacement) -> bool {
    let mut pieces = view.flights.iter().flat_map(|flight| &flight.step.pieces);
    view.jobs[victim].in_flight
        || (how == Displace::Evict && pieces.any(|piece| view.memory.holds_guess_pages(piece)))
}

/// `holders` in the order that they lose their memory: the stalled first, the starved last, and
/// otherwise as the policy ranks them.
pub(super) fn eviction_order<'a>(
    cx: Context<'_>,
    holders: impl Iterator<Item = &'a Job>,
) -> Vec<RequestId> {
    let mut order: Vec<_> = cx.policy.rank(cx.view, holders, Purpose::Evict).collect();
    order.sort_by_cached_key(|&id| (!cx.view.jobs[id].stalled, cx.queue.is_starved(id)));
    order
}

/// How many pages `job` needs beyond those that are available.
fn shortfall(view: &View, job: &Job, reusable: &[PageId]) -> Pages {
    let needed = view.memory.needed_by(job, reusable);
    if needed == Pages::ZERO {
        return needed;
    }
    // One page is left for each stream that can still grow. Otherwise the next stream to need a
    // page would preempt the newcomer.
    let will_grow = |job: &&Job| {
        job.prompt + job.most_allowed - Tokens(1) > view.memory.positions_in(job.pages().len())
    };
    needed + Pages::of(view.streams().filter(will_grow).count()) - view.free_pages()
}

/// The requests that `job` may displace, in eviction order, each with whether it may be evicted or
/// only parked.
fn candidates<'a>(
    cx: Context<'a>,
    job: &Job,
    just_admitted: &[RequestId],
) -> Vec<(&'a Job, Displace)> {
    let is_safe = |id| id == job.id || cx.queue.is_starved(id) || just_admitted.contains(&id);
    let holders = cx.view.holders().filter(|holder| !is_safe(holder.id));
    let mut movable: Vec<_> = holders
        .map(|holder| (holder, may_displace(cx, job, holder)))
        .filter(|&(_, may)| may != Displace::No)
        .collect();
    movable.sort_unstable_by_key(|(holder, _)| holder.id);
    let order = eviction_order(cx, movable.iter().map(|&(holder, _)| holder)).into_iter();
    let indices = order.filter_map(|id| movable.binary_search_by_key(&id, |it| it.0.id).ok());
    indices.map(|index| movable[index]).collect()
}

fn may_displace(cx: Context<'_>, job: &Job, holder: &Job) -> Displace {
    if holder.stalled {
        return Displace::Evict;
    }
    cx.policy.displace(cx.view, job, holder).map(|answer| answer.advice).unwrap_or_else(|| {
        // A read that gives way to a waiting prompt also gives up its slot, if no other is free.
        let gives_way = || {
            let answer = cx.policy.pause(cx.view, holder, Occasion::Waiting(job));
            holder.yielding || answer.is_some_and(|answer| answer.advice == Pause::GiveWay)
        };
        let has_lane = cx.read_lane.begun().last() == Some(&holder.id);
        if has_lane && !job.has_run && gives_way() { Displace::Park } else { Displace::No }
    })
}
