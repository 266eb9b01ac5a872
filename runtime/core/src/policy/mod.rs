//! The questions that the scheduler asks, and how rules that answer them combine.

mod advice;
mod basis;
mod compose;
mod evaluator;
mod groups;
mod influence;
mod question;
mod ranking;
mod search;
mod threshold;

use std::time::Duration;

pub(crate) use advice::Verdict;
pub use advice::{Admit, Advice, Cut, Displace, Limit, Occasion, Pace, Pause, Purpose, Share};
pub use basis::{Basis, Span, Term, Terms};
pub use compose::{Compose, Condition, Promise, Rules};
pub(crate) use evaluator::{Answer, Evaluator};
pub use question::{Question, Questions};
pub use threshold::{Attribute, Mark, Quantity, Threshold};

use crate::{Boundary, Bytes, Capabilities, Draft, Event, Job, Rows, View};

/// A rule: advice on who computes when.
///
/// Every question defaults to no opinion, so a useful rule is one method. Rules [`Compose`], and
/// each question has one way to merge their answers.
///
/// ```
/// use laneway_core::{Job, Policy, Purpose, View};
///
/// /// Serves paying tenants first.
/// struct PayingFirst;
///
/// impl Policy for PayingFirst {
///     fn rank(&self, _: &View, job: &Job, purpose: Purpose) -> Option<f64> {
///         let pays = job.request.labels.contains_key("plan");
///         (purpose == Purpose::Serve && pays).then_some(0.0)
///     }
/// }
/// ```
///
/// # A rule advises, and the engine acts
///
/// A question may be asked many times about something that then doesn't happen, because another
/// rule overrules it or the device is busy. So questions take `&self`, and a rule changes its state
/// only in [`observe`](Self::observe). A rule that counted its own answers to `admit`, through a
/// `Cell`, would count requests that never started.
///
/// No advice can change an answer or lose a request. The guard corrects a size that is too large or
/// too small. A rule that panics, gives a malformed answer or leaves the device idle without saying
/// until when is ejected with its whole policy. The one fault that can't be contained is a method
/// that doesn't return.
#[allow(unused_variables)]
pub trait Policy: Send + 'static {
    /// The name that reports use for this rule. The default is the name of its type.
    fn name(&self) -> String {
        let path = std::any::type_name::<Self>();
        let path = path.split('<').next().unwrap_or(path);
        path.rsplit("::").next().unwrap_or(path).to_owned()
    }

    /// The questions that this rule ever answers. It is not asked the others, which makes decisions
    /// quicker and lets a policy's loader find rules that can never be reached.
    fn answers(&self) -> Questions {
        Questions::ALL
    }

    /// May `job` take a slot? The strictest answer wins. If no rule has an opinion, it may.
    ///
    /// This is asked when the request [arrives](crate::Phase::Arriving), whenever it is next in the
    /// queue, and at the time of a [review](Admit::review_at). A request that has begun to run
    /// can't be refused any more.
    fn admit(&self, view: &View, job: &Job) -> Option<Admit> {
        None
    }

    /// A sort key for `job`: the lowest is served, or evicted, first. NaN is malformed.
    ///
    /// Each rule breaks the ties of the rules before it, and sorts a request last if it has no
    /// opinion on it. If all rules tie, the earliest arrival is served first, and the latest is
    /// evicted first. While the head of the queue doesn't fit, the queue is ranked anew when a
    /// request arrives or leaves its slot, and at a review.
    fn rank(&self, view: &View, job: &Job, purpose: Purpose) -> Option<f64> {
        None
    }

    /// What this rule's key for serving a waiting request depends on. If every rule that
    /// [answers](Self::answers) `rank` says, and every condition on one, an admission needn't rank
    /// the whole queue. The kind of basis must never change.
    fn basis(&self) -> Basis<'_> {
        Basis::Anything
    }

    /// May `job`, which is first in the queue and doesn't fit, take the slot or pages of `holder`?
    /// The gentlest answer wins. If no rule has an opinion, nothing is displaced.
    fn displace(&self, view: &View, job: &Job, holder: &Job) -> Option<Displace> {
        None
    }

    /// How long do the pages of `job`, which has just finished, stay pinned for its next turn? The
    /// longest answer wins. Such pages take at most half of the pool, and are released early if a
    /// running request needs pages. If the answer [calls a tool](Job::tool), they are released for
    /// a waiting request too.
    ///
    /// The next turn is the next request of the same conversation. If `job` names none or calls a
    /// tool, a request whose prompt goes on from `job`'s is a next turn as well.
    fn retain(&self, view: &View, job: &Job) -> Option<Duration> {
        None
    }

    /// Does `job` leave a snapshot of its recurrent state at `boundary`? If any rule says no, it
    /// doesn't. If no rule has an opinion, it does at the end of its
    /// [prompt](crate::Landmark::Prompt) and at a [branch](crate::Landmark::Branch).
    ///
    /// This is asked only for a model with [`Recurrence`](crate::Recurrence), whose prefix hits
    /// must end at a snapshot. A snapshot is skipped if no state can be spared for it, and those at
    /// no landmark may take at most a quarter of the states for one request.
    fn snapshot(&self, view: &View, job: &Job, boundary: Boundary) -> Option<bool> {
        None
    }

    /// Does `job` join the step being drafted? If any rule says no, it doesn't. For the first
    /// request of a step, the draft is empty.
    fn join(&self, view: &View, job: &Job, draft: &Draft<'_>) -> Option<bool> {
        None
    }

    /// How large may the step being drafted be? The least answer wins.
    ///
    /// The draft of a read (prefill) step holds its primary read, and any streams that would ride
    /// along in it. The draft of a decode step holds every stream that is ready.
    fn limit(&self, view: &View, draft: &Draft<'_>) -> Option<Limit> {
        None
    }

    /// Does the finished draft run now? The first opinion wins. If no rule has one, it runs.
    fn pace(&self, view: &View, draft: &Draft<'_>) -> Option<Pace> {
        None
    }

    /// How does the next step of `read` share the device with the streams? The first opinion wins.
    /// If no rule has one, the step is [`Share::Blocking`].
    fn share(&self, view: &View, read: &Job) -> Option<Share> {
        None
    }

    /// How large is the next chunk of `read`, which may have at most `limit` rows? The first
    /// opinion wins. If no rule has one, the chunk has as many rows as the limit allows, and goes
    /// through all layers.
    fn split(&self, view: &View, read: &Job, limit: Rows) -> Option<Cut> {
        None
    }

    /// Should `read`, which has begun, let another go first? If rules disagree, `Pause::Hold` wins.
    ///
    /// With no opinion, a yield is ignored, and a read gives way to a prompt that outranks it.
    fn pause(&self, view: &View, read: &Job, occasion: Occasion<'_>) -> Option<Pause> {
        None
    }

    /// How large must the slots of `stage`'s upload ring be? The largest answer wins, and with no
    /// opinion they fit any upload. This is asked when the policy is installed, even under a `when`
    /// that is false.
    fn reserve(&self, capabilities: &Capabilities, stage: usize) -> Option<Bytes> {
        None
    }

    /// Hears what happened. Every rule is told, even under a `when` that is false.
    ///
    /// A policy installed in a running engine first hears the arrival of each live request, and the
    /// admission of each that holds a slot.
    fn observe(&mut self, view: &View, event: &Event<'_>) {}
}
