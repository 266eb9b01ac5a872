//! What became of one request, as a flat record.

use std::cmp::Ordering;
use std::time::Duration;

use laneway_core::{Ending, Request, Time};
use serde::Serialize;

use super::Run;
use crate::figures::Verdict;
use crate::watchers::TraceRow;

/// What became of one request. Times are in seconds.
///
/// The eight times from `queued` to `awaiting_caller` add up to `seconds`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Line {
    /// The request's position among the trace's requests as the file lists them, from 0.
    pub id: u64,
    /// The name that the log was given for the policy.
    pub policy: String,
    /// Whether the times come from the simulator, and so were not measured on hardware.
    pub simulated: bool,
    /// When the request arrived, since the replay began.
    pub arrival: f64,
    /// The length of the prompt.
    pub prompt_tokens: u32,
    /// The length that the trace gives the answer.
    pub answer_tokens: u32,
    /// How many tokens the request got.
    pub output_tokens: u32,
    /// How much of the prompt the prefix cache supplied, if the request got a first token.
    pub cached_tokens: u32,
    /// The request's tenant.
    pub tenant: Option<String>,
    /// The request's priority.
    pub priority: i32,
    /// How the request ended.
    pub ending: Outcome,
    /// Why the request was refused, or failed.
    pub reason: Option<String>,
    /// The time from the arrival to the first token.
    pub first_token: Option<f64>,
    /// The time from the arrival to the last token, if the request finished.
    pub latency: Option<f64>,
    /// The longest time between two tokens, as the caller saw it.
    pub longest_gap: Option<f64>,
    /// The time from the arrival to the ending, whatever that was.
    pub seconds: f64,
    /// The time in the queue, before the request's first slot.
    pub queued: f64,
    /// The time with a slot, waiting for the next step of the request's read.
    pub awaiting_read: f64,
    /// The time in steps that read the request or encoded its pictures.
    pub reading: f64,
    /// The time as a stream, waiting for a row in a step.
    pub awaiting_decode: f64,
    /// The time as a stream, in steps.
    pub decoding: f64,
    /// The time without a slot, after being parked.
    pub parked: f64,
    /// The time without a slot, after being preempted.
    pub preempted: f64,
    /// The time waiting for the caller to take tokens.
    pub awaiting_caller: f64,
    /// How often the request lost its KV pages.
    pub preemptions: u32,
    /// The request's target for its first token.
    pub first_token_target: Option<f64>,
    /// The request's target for each gap.
    pub per_token_target: Option<f64>,
    /// How far the first token or a gap went past its target, whichever is further, or 0.
    pub late: f64,
    /// Whether the request was answered within its targets, as a [`Verdict`] judges that.
    pub attained: bool,
    /// The number by which the engine's messages and violations name the request. It is `None` if
    /// the request was refused before it reached the scheduler.
    pub engine_id: Option<u64>,
}

/// The kind of a request's ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The request was answered in full.
    Finished,
    /// The request was turned away.
    Refused,
    /// The request's caller left.
    Cancelled,
    /// The request timed out or failed.
    Failed,
}

impl Line {
    /// The line of a request that ended as soon as it `arrived`.
    pub(super) fn unserved(run: &Run, row: &TraceRow, arrived: Time, ending: &Ending) -> Self {
        let (ending, reason) = match ending {
            Ending::Finished(_) => (Outcome::Finished, None),
            Ending::Cancelled => (Outcome::Cancelled, None),
            Ending::Refused(refusal) => (Outcome::Refused, Some(refusal.to_string())),
            Ending::Failed(failure) => (Outcome::Failed, Some(failure.to_string())),
        };
        let target = |of: fn(&Request) -> _| row.template.as_deref().and_then(of).map(seconds);
        Self {
            id: row.id,
            policy: run.policy.clone(),
            simulated: run.simulated,
            arrival: seconds(arrived - run.start),
            prompt_tokens: row.prompt.0,
            answer_tokens: row.answer.0,
            output_tokens: 0,
            cached_tokens: 0,
            tenant: row.tenant(),
            priority: row.priority(),
            ending,
            reason,
            first_token: None,
            latency: None,
            longest_gap: None,
            seconds: 0.0,
            queued: 0.0,
            awaiting_read: 0.0,
            reading: 0.0,
            awaiting_decode: 0.0,
            decoding: 0.0,
            parked: 0.0,
            preempted: 0.0,
            awaiting_caller: 0.0,
            preemptions: 0,
            first_token_target: target(|it| it.first_token_target),
            per_token_target: target(|it| it.per_token_target),
            late: 0.0,
            attained: Verdict::REFUSED.attains(),
            engine_id: None,
        }
    }

    /// Orders requests by how badly they fared, as [`Subject::Worst`](super::Subject::Worst) says.
    pub(super) fn compare(&self, other: &Self) -> Ordering {
        let wait = |line: &Self| line.first_token.unwrap_or(line.seconds);
        let by_wait = wait(self).total_cmp(&wait(other));
        let met =
            |it: &Self| it.attained && it.first_token_target.or(it.per_token_target).is_some();
        let by_targets = self.late.total_cmp(&other.late).then(met(other).cmp(&met(self)));
        by_targets.then(by_wait).then(other.id.cmp(&self.id))
    }
}

/// Converts with one rounding, so that a time such as 1.14 s prints as that.
pub(super) fn seconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e9
}
