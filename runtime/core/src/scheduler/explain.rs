//! Finding why a request is in no step, whom it is behind and which rule is responsible, for tracing
//! spans and reports.

use std::cell::OnceCell;
use std::sync::Arc;

use super::Context;
use super::cut::{decode, primary, read};
use crate::policy::Verdict;
use crate::view::{Attempt, Flight};
use crate::{Awaited, Displace, Draft, Job, Lane, Occasion, Pause, Phase, RequestId, View, Wait};

/// The request that another waits behind, and the rule that is responsible.
type Blame = (Option<RequestId>, Option<Arc<str>>);

/// Explains the waits that one decision has left. What several waits have in common is worked out
/// once.
pub(super) struct Explainer<'a> {
    cx: Context<'a>,
    head: OnceCell<Option<RequestId>>,
    /// Whose prompt the next read step would take, or the rule that holds that step back.
    next_read: OnceCell<Result<RequestId, Option<Arc<str>>>>,
}

impl<'a> Explainer<'a> {
    pub(super) fn new(cx: Context<'a>) -> Self {
        Self { cx, head: OnceCell::new(), next_read: OnceCell::new() }
    }

    /// What a request waits for, unless it is in a step or has ended.
    pub(super) fn wait(&self, id: RequestId) -> Option<Wait> {
        let view = self.cx.view;
        let job = view.job(id).filter(|job| !job.in_flight)?;
        let (on, (behind, rule)) = match job.phase {
            _ if job.stalled => (Awaited::Caller, (None, None)),
            Phase::Decoding if view.memory.needs_page(job) => {
                (Awaited::Pages, (largest_holder(view, job), None))
            }
            Phase::Decoding => (Awaited::Decode, self.keeps_from_decoding(job)),
            Phase::Reading => (Awaited::Read, self.keeps_from_reading(job)),
            _ => self.keeps_in_queue(job),
        };
        Some(Wait { on, behind, rule })
    }

    fn keeps_in_queue(&self, job: &Job) -> (Awaited, Blame) {
        let view = self.cx.view;
        if let Some(rule) = self.deferred_by(job) {
            return (Awaited::Admission, (None, Some(rule.clone())));
        }
        let on = match view.free_slots() {
            0 => Awaited::Slot,
            _ if view.memory.lacks_state(job) => Awaited::State,
            _ => Awaited::Pages,
        };
        if let Some(head) = self.head().filter(|head| head.id != job.id) {
            return (on, (Some(head.id), self.put_ahead(head, job).cloned()));
        }
        // The request is next, so it waits for those that hold what it needs. A later arrival among
        // them has taken its turn.
        let mut later = view.running().filter(|other| other.id > job.id);
        let overtaker = later.find_map(|other| {
            let rule = self.put_ahead(other, job).or_else(|| self.displaced_for(other, job))?;
            Some((Some(other.id), Some(rule.clone())))
        });
        let holder = || match on {
            Awaited::Pages => largest_holder(view, job),
            _ => view.holders().map(|holder| holder.id).find(|&id| id != job.id),
        };
        (on, overtaker.unwrap_or_else(|| (holder(), None)))
    }

    fn deferred_by(&self, job: &Job) -> Option<&'a Arc<str>> {
        let answer = self.cx.policy.admit(self.cx.view, job)?;
        (answer.advice.verdict == Verdict::Defer).then_some(answer.rule)
    }

    /// The waiting request that is next to be admitted.
    fn head(&self) -> Option<&'a Job> {
        let Context { view, policy, queue, .. } = self.cx;
        let first = || {
            let due = view.waiting().filter(|job| self.deferred_by(job).is_none());
            policy.first(view, due, 1).next()
        };
        view.job((*self.head.get_or_init(|| queue.blocked().or_else(first)))?)
    }

    /// The rule that ranks `other` before `job`. No rule is to blame if `other` arrived earlier,
    /// because it would be first without any.
    fn put_ahead(&self, other: &Job, job: &Job) -> Option<&'a Arc<str>> {
        (other.id > job.id).then(|| self.cx.policy.prefers(self.cx.view, other, job))?
    }

    fn keeps_from_reading(&self, job: &Job) -> Blame {
        let cx = self.cx;
        if let Some(rule) = primary::barred_by(cx, job) {
            return (None, Some(rule.clone()));
        }
        let plan = || read::plan(cx).map(|plan| plan.primary).map_err(|it| it.into_rule());
        let ahead = match in_flight(cx.view, Lane::Read) {
            Some((_, first)) => first,
            None => match self.next_read.get_or_init(plan) {
                Ok(next) => *next,
                Err(rule) => return (None, rule.clone()),
            },
        };
        if ahead != job.id {
            let rule = cx.view.job(ahead).and_then(|read| self.gives_lane_to(read, job));
            return (Some(ahead), rule.cloned());
        }
        // The request has the read lane, and waits only for a decode step to finish.
        let stream = in_flight(cx.view, Lane::Decode).map(|(_, first)| first);
        (stream, stream.and_then(|_| share_rule(cx, job)))
    }

    /// The rule by which `read` has the read lane instead of `job`.
    fn gives_lane_to(&self, read: &Job, job: &Job) -> Option<&'a Arc<str>> {
        let Context { view, policy, .. } = self.cx;
        // Advice to hold the lane matters only if `job` would otherwise have taken it.
        let holds = || policy.prefers(view, job, read).and(self.advises(Pause::Hold, read, job));
        self.gave_way_to(read, job).or_else(|| self.put_ahead(read, job)).or_else(holds)
    }

    /// The rule by which `job`, if it has lost its slot, lost it to `other`.
    fn displaced_for(&self, other: &Job, job: &Job) -> Option<&'a Arc<str>> {
        if job.phase == Phase::Waiting {
            return None;
        }
        match self.cx.policy.displace(self.cx.view, other, job) {
            Some(answer) => (answer.advice != Displace::No).then_some(answer.rule),
            None => self.gave_way_to(other, job),
        }
    }

    /// The rule by which `job`, if its read has given way, gave way to `other`.
    fn gave_way_to(&self, other: &Job, job: &Job) -> Option<&'a Arc<str>> {
        if job.attempt != Attempt::Paused {
            return None;
        }
        // A rule may bound how often a read gives way, so it is shown the count that it saw then.
        let before = Job { gave_way: job.gave_way.saturating_sub(1), ..job.clone() };
        self.advises(Pause::GiveWay, &before, other)
    }

    /// The rule that gives `read` this advice about a prompt that waits.
    fn advises(&self, advice: Pause, read: &Job, waiting: &Job) -> Option<&'a Arc<str>> {
        let answer = self.cx.policy.pause(self.cx.view, read, Occasion::Waiting(waiting))?;
        (answer.advice == advice).then_some(answer.rule)
    }

    fn keeps_from_decoding(&self, job: &Job) -> Blame {
        let (cx, view) = (self.cx, self.cx.view);
        if let Some((_, read)) = in_flight(view, Lane::Read).filter(|(it, _)| it.exclusive) {
            return (Some(read), view.job(read).and_then(|read| share_rule(cx, read)));
        }
        let Some((flight, first)) = in_flight(view, Lane::Decode) else {
            return (None, decode::plan(cx).err().and_then(|reason| reason.into_rule()));
        };
        // A stream that became ready after the step began was not left out by any rule.
        let was_ready = job.last_token.max(job.pausing_since) <= Some(flight.since);
        let rule = view.job(first).filter(|_| was_ready).and_then(|first| culprit(cx, job, first));
        (Some(first), rule.cloned())
    }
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

/// The rule that says how `read` shares the device with the streams.
pub(super) fn share_rule(cx: Context<'_>, read: &Job) -> Option<Arc<str>> {
    Some(cx.policy.share(cx.view, read)?.rule.clone())
}

/// The request, other than `job`, that holds the most pages.
fn largest_holder(view: &View, job: &Job) -> Option<RequestId> {
    let others = view.holders().filter(|holder| holder.id != job.id);
    others.max_by_key(|holder| holder.pages().len()).map(|holder| holder.id)
}

/// A step in flight on `lane`, and its first request, which may have ended since.
fn in_flight(view: &View, lane: Lane) -> Option<(&Flight, RequestId)> {
    let flight = view.flights.iter().find(|flight| flight.step.lane == lane)?;
    Some((flight, flight.step.pieces.first()?.id))
}
