//! What a request is doing or waiting for between one decision and the next.

use std::sync::Arc;

use laneway_core::{Awaited, Job, Lane, Phase, RequestId, Scheduler, Step, Wait};
use serde::Serialize;

/// What a part of a request's time went on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// The request waited in the queue, and the scheduler was not asked why. See
    /// [`Subject::Worst`](super::Subject::Worst).
    #[default]
    Queue,
    /// A rule deferred the request.
    Deferred,
    /// No slot was free.
    Slot,
    /// There were too few KV pages, for the request or for the head of the queue.
    Pages,
    /// No recurrent state was free.
    State,
    /// The request had a slot, and waited for the next step of its read.
    ReadLane,
    /// The request's read was next, and waited for the streams' decode step.
    Streams,
    /// The request was a stream, and another's read had the device to itself.
    Blocked,
    /// The request was a stream, and waited for a row in a decode step.
    DecodeLane,
    /// The request's caller had yet to take its tokens.
    Caller,
    /// The request's pictures were being encoded.
    Encoding,
    /// The request's prompt was being read.
    Reading,
    /// The request was being read after a preemption.
    Rereading,
    /// The request was in a decode step.
    Decoding,
    /// The request was in a decode step, which shared the device with another's read.
    DecodingBeside,
    /// The request's row rode in a step of another's read.
    Riding,
}

/// How a request that waits had lost its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "lowercase")]
pub enum Displaced {
    /// The request kept its pages.
    Parked,
    /// The request lost its pages too.
    Preempted,
}

/// What the stretches of time in one part of a story have in common.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Reason {
    pub(super) cause: Cause,
    pub(super) displaced: Option<Displaced>,
    pub(super) rule: Option<Arc<str>>,
}

/// What a request is doing after a decision.
#[derive(Debug, Default)]
pub(super) struct Doing {
    pub(super) reason: Reason,
    /// The request that it waits behind, or whose read makes its step longer.
    pub(super) behind: Option<RequestId>,
}

impl Doing {
    /// `wait` is what the scheduler says of `job`.
    pub(super) fn of(scheduler: &Scheduler, job: &Job, wait: Option<Wait>) -> Self {
        let view = scheduler.view();
        let read = view.in_flight().map(|(step, _)| step).find(|step| step.lane == Lane::Read);
        let Some(Wait { on, behind, rule, .. }) = wait else {
            return Self::in_step(scheduler, job, read);
        };
        let is_behind_stream =
            behind.and_then(|id| view.job(id)).is_some_and(|it| it.phase == Phase::Decoding);
        let is_behind_read = read.is_some_and(|step| Some(step.pieces[0].id) == behind);
        let (cause, behind) = match on {
            Awaited::Admission => (Cause::Deferred, behind),
            Awaited::Slot => (Cause::Slot, behind),
            Awaited::Pages => (Cause::Pages, behind),
            Awaited::State => (Cause::State, behind),
            Awaited::Read if is_behind_stream => (Cause::Streams, None),
            Awaited::Read => (Cause::ReadLane, behind),
            Awaited::Decode if is_behind_read => (Cause::Blocked, behind),
            // The first stream of a whole batch is no more in the way than the others.
            Awaited::Decode => (Cause::DecodeLane, behind.filter(|_| rule.is_some())),
            Awaited::Caller => (Cause::Caller, behind),
            _ => (Cause::Queue, behind),
        };
        let displaced = match job.phase {
            Phase::Parked => Some(Displaced::Parked),
            Phase::Preempted => Some(Displaced::Preempted),
            _ => None,
        };
        Self { reason: Reason { cause, displaced, rule }, behind }
    }

    /// What `job` is doing in a step. `read` is the step on the read lane, if there is one.
    fn in_step(scheduler: &Scheduler, job: &Job, read: Option<&Step>) -> Self {
        let new =
            |cause, behind, rule| Self { reason: Reason { cause, displaced: None, rule }, behind };
        let Some(read) = read else { return new(Cause::Decoding, None, None) };
        let prompts = read.pieces.iter().rev().filter(|piece| !piece.decodes);
        let longest = prompts.max_by_key(|piece| (piece.rows(), piece.id == job.id));
        let other = longest.map(|piece| piece.id).filter(|&id| id != job.id);
        let rule = || scheduler.sharing_rule(other?);
        match job.phase {
            Phase::Reading if read.encoding.is_some() => new(Cause::Encoding, None, None),
            Phase::Reading if job.preemptions > 0 => new(Cause::Rereading, other, None),
            Phase::Reading => new(Cause::Reading, other, None),
            _ if read.pieces.iter().any(|it| it.id == job.id) => new(Cause::Riding, other, rule()),
            _ => new(Cause::DecodingBeside, other, rule()),
        }
    }
}
