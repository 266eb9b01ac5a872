//! What the scheduler tells rules and observers.

use std::sync::Arc;
use std::time::Duration;

use crate::{
    Advice, Correction, Ejection, Ending, Fault, Job, RequestId, Rows, Snapshot, Step, Time, Token,
    View,
};

/// Something that has just happened. The [`View`] that is passed with the event already shows the
/// result.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Event<'a> {
    /// A request has arrived. Rules are next asked whether to refuse it.
    Arrived(&'a Job),
    /// A request has taken a slot, for the first time or again.
    Admitted(&'a Job),
    /// A request's read (prefill) begins, skipping the tokens that the prefix cache supplied. It
    /// begins again after each preemption.
    Started(&'a Job),
    /// A step goes to the back end. The policy and the back end allowed it `limit` rows. It has
    /// more only if a picture must be read whole.
    #[non_exhaustive]
    Launched { step: &'a Step, limit: Rows },
    /// A step has reached its fence, with a token for each sampled row, including rows whose
    /// guesses were wrong. [`Job::run`] says how many a request kept. A request that ended while
    /// the step ran is no longer in the view. `scores` has a token for each of [`Step::scored`].
    #[non_exhaustive]
    Stepped { step: &'a Step, took: Duration, tokens: &'a [Token], scores: &'a [Token] },
    /// A step has failed. Each of its requests is about to fail too.
    #[non_exhaustive]
    StepFailed { step: &'a Step, fault: &'a Fault },
    /// Every layer has written a snapshot of a request's recurrent state, and other requests can
    /// now start from it. This follows the step's `Stepped`.
    #[non_exhaustive]
    SnapshotTaken { job: &'a Job, snapshot: Snapshot },
    /// A read stops so that another can go first.
    #[non_exhaustive]
    GaveWay { job: &'a Job, to: RequestId },
    /// A read that gave way goes on.
    Resumed(&'a Job),
    /// A caller asked its read to yield, and no rule honoured that.
    YieldIgnored(&'a Job),
    /// A request has lost its slot, and keeps its pages.
    Parked(&'a Job),
    /// A request has lost its slot and its pages.
    Preempted(&'a Job),
    /// A stream's caller has stopped taking its tokens.
    Stalled(&'a Job),
    /// A stalled stream's caller takes its tokens again.
    Unstalled(&'a Job),
    /// A request is over. Its memory is freed now, or at the fence of a step that it is in.
    /// [`Job::tool`] says whether its answer calls a tool.
    #[non_exhaustive]
    Ended { job: &'a Job, ending: &'a Ending },
    /// The upload rings have been sized, as [`View::ring`] shows.
    Reserved,
    /// The scheduler has finished deciding: all that can start has started. If nothing else
    /// happens, it next acts at `wake`. If `reserving` is set, it is also waiting for the back end
    /// to allocate the upload rings.
    #[non_exhaustive]
    Decided { wake: Option<Time>, reserving: bool },
    /// A rule had an opinion. Only observers hear this, and only if `Settings::explain` is on.
    Advised(&'a Opinion),
    /// The guard has corrected a rule's advice.
    Corrected(&'a Correction),
    /// The guard has ejected the policy.
    Ejected(&'a Ejection),
    /// The policy has broken one of its own promises. Only observers hear this.
    #[non_exhaustive]
    Broken { promise: &'a str, detail: &'a str },
}

/// What one rule said, whether or not it was followed.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Opinion {
    /// The rule's name.
    pub rule: Arc<str>,
    /// The rule's index in [`Rules::names`](crate::Rules::names).
    pub index: usize,
    /// The request that the question was about. For a question about a draft, its first request.
    pub request: Option<RequestId>,
    /// What the rule said.
    pub advice: Advice,
}

/// Hears every event, whatever the policy. Closures implement this trait.
///
/// An observer runs inside the driver, so it must be quick. Its panic is not caught, so the driver
/// panics too.
pub trait Observer: Send + 'static {
    /// Hears one event.
    fn observe(&mut self, view: &View, event: &Event<'_>);
}

impl<F: FnMut(&View, &Event<'_>) + Send + 'static> Observer for F {
    fn observe(&mut self, view: &View, event: &Event<'_>) {
        self(view, event);
    }
}

/// Why a request is in no step.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wait {
    /// What the request waits for.
    pub on: Awaited,
    /// The request that it waits behind, if any. In the queue that is the head, and for the head
    /// itself, one that holds what it needs. With a slot, it is the first request of the step that
    /// goes before its own.
    pub behind: Option<RequestId>,
    /// The rule that holds the request back or has put another ahead of it, if any does.
    pub rule: Option<Arc<str>>,
}

/// What a request can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Awaited {
    /// A rule defers the request.
    Admission,
    /// No slot is free.
    Slot,
    /// There are too few KV pages, for this request or for one ahead of it in the queue.
    Pages,
    /// A slot is free, but no recurrent state is.
    State,
    /// The request has a slot, and waits for the next step of its read.
    Read,
    /// The request is a stream, and waits for a row in a decode step.
    Decode,
    /// The request's caller has yet to take the tokens that it was given.
    Caller,
}

impl Awaited {
    /// The name that tracing spans use, such as `slot`.
    pub fn name(self) -> &'static str {
        self.into()
    }
}
