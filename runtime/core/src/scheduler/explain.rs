//! Finding why a request is in no step, and which rule is responsible, for tracing spans and
//! reports.

use std::sync::Arc;

use super::Context;
use super::cut::{decode, primary, read};
use crate::policy::Verdict;
use crate::view::Flight;
use crate::{Awaited, Draft, Job, Lane, Occasion, Pause, Phase, View, Wait};

pub(super) fn wait(cx: Context<'_>, job: &Job) -> Wait {
    let (on, rule) = match job.phase {
        _ if job.stalled => (Awaited::Caller, None),
        Phase::Decoding if cx.view.memory.needs_page(job) => (Awaited::Pages, None),
        Phase::Decoding => (Awaited::Decode, keeps_from_decoding(cx, job)),
        Phase::Reading => (Awaited::Read, keeps_from_reading(cx, job)),
        _ => keeps_in_queue(cx, job),
    };
    Wait { on, rule }
}

/// The rule that puts `other` ahead of `job`.
pub(super) fn culprit<'a>(cx: Context<'a>, job: &Job, other: &Job) -> Option<&'a Arc<str>> {
    let Context { view, policy, .. } = cx;
    let outranks = || policy.prefers(view, other, job);
    match job.phase {
        Phase::Reading => primary::barred_by(cx, job).or_else(|| {
            let answer = policy.pause(view, job, Occasion::Waiting(other));
            let gives_way = answer.filter(|it| it.advice == Pause::GiveWay && job.has_run);
            gives_way.map(|answer| answer.rule).or_else(outranks)
        }),
        Phase::Decoding => {
            let mut draft = Draft::new(Lane::Decode, view.capabilities.layers());
            view.streams().filter(|it| it.id != job.id).for_each(|it| draft.add(it));
            policy.bars(view, job, &draft).or_else(outranks).or_else(|| {
                draft.add(job);
                let paces = || policy.pace(view, &draft).map(|answer| answer.rule);
                policy.limit(view, &draft).map(|answer| answer.rule).or_else(paces)
            })
        }
        _ => outranks().or_else(|| policy.displace(view, other, job).map(|answer| answer.rule)),
    }
}

fn keeps_in_queue(cx: Context<'_>, job: &Job) -> (Awaited, Option<Arc<str>>) {
    let answer = cx.policy.admit(cx.view, job);
    if let Some(answer) = answer.filter(|answer| answer.advice.verdict == Verdict::Defer) {
        return (Awaited::Admission, Some(answer.rule.clone()));
    }
    let mut overtakers = cx.view.running().filter(|other| other.id > job.id);
    let rule = overtakers.find_map(|other| culprit(cx, job, other)).cloned();
    let on = match cx.view.free_slots() {
        0 => Awaited::Slot,
        _ if cx.view.memory.lacks_state(job) => Awaited::State,
        _ => Awaited::Pages,
    };
    (on, rule)
}

fn keeps_from_reading(cx: Context<'_>, job: &Job) -> Option<Arc<str>> {
    if let Some((_, primary)) = in_flight(cx.view, Lane::Read) {
        return culprit(cx, job, primary).cloned();
    }
    match (read::plan(cx), primary::choose(cx)) {
        (Err(reason), _) => reason.into_rule(),
        (_, Ok(primary)) if primary.id != job.id => culprit(cx, job, primary).cloned(),
        // The request has the read lane, and waits only for a decode step to finish.
        _ => share_rule(cx, job).filter(|_| in_flight(cx.view, Lane::Decode).is_some()),
    }
}

fn keeps_from_decoding(cx: Context<'_>, job: &Job) -> Option<Arc<str>> {
    if let Some((_, read)) = in_flight(cx.view, Lane::Read).filter(|(flight, _)| flight.exclusive) {
        return share_rule(cx, read);
    }
    match in_flight(cx.view, Lane::Decode) {
        Some((flight, _)) if job.last_token > Some(flight.since) => None,
        Some((_, first)) => culprit(cx, job, first).cloned(),
        None => decode::plan(cx).err()?.into_rule(),
    }
}

/// The rule that says how `read` shares the device with the streams.
fn share_rule(cx: Context<'_>, read: &Job) -> Option<Arc<str>> {
    Some(cx.policy.share(cx.view, read)?.rule.clone())
}

/// A step in flight on `lane`, and the first of its requests that is live.
fn in_flight(view: &View, lane: Lane) -> Option<(&Flight, &Job)> {
    let flight = view.flights.iter().find(|flight| flight.step.lane == lane)?;
    Some((flight, flight.step.pieces.iter().find_map(|piece| view.job(piece.id))?))
}
