//! Conditions for [`when`](laneway_core::Compose::when), and ways to combine them.
//!
//! Any closure of the form `Fn(&View, &Job) -> bool` is also a condition.
//!
//! ```
//! use laneway_core::{Compose, Tokens};
//! use laneway_policies::conditions::{Logic, has_pictures, longer_than, not};
//!
//! let long_text = longer_than(Tokens(8192)).and(not(has_pictures()));
//! let policy = laneway_policies::give_way().when(long_text);
//! ```

use std::sync::Arc;

use laneway_core::{Basis, Condition, Job, Tokens, View};

/// Holds if the prompt has pictures. In text: `pictures`.
pub fn has_pictures() -> impl Condition {
    of_job(|_: &View, job: &Job| job.has_pictures())
}

/// Holds if the prompt has more than `length` tokens. In text: `prompt_tokens > 8192`.
pub fn longer_than(length: Tokens) -> impl Condition {
    of_job(move |_: &View, job: &Job| job.prompt > length)
}

/// Holds if the request's priority is at least `priority`. In text: `priority >= 1`.
pub fn priority_at_least(priority: i32) -> impl Condition {
    of_job(move |_: &View, job: &Job| job.priority >= priority)
}

/// Holds if the request belongs to `tenant`. In text: `tenant == "acme"`.
pub fn tenant_is(tenant: impl Into<Arc<str>>) -> impl Condition {
    let tenant = Some(tenant.into());
    of_job(move |_: &View, job: &Job| job.request.tenant == tenant)
}

/// Holds if the request's label `name` is `value`. In text: `label("plan") == "pro"`.
pub fn label_is(name: impl Into<Arc<str>>, value: impl Into<Arc<str>>) -> impl Condition {
    let (name, value) = (name.into(), value.into());
    of_job(move |_: &View, job: &Job| job.request.labels.get(&name) == Some(&value))
}

/// Holds if the answer has finished, and calls a tool. In text: `calls_tool`.
pub fn calls_tool() -> impl Condition {
    of_job(|_: &View, job: &Job| job.tool.is_some())
}

/// Holds if the answer has finished, and the first tool that it calls is `name`. In text:
/// `tool == "search"`.
pub fn tool_is(name: impl Into<Arc<str>>) -> impl Condition {
    let name = Some(name.into());
    of_job(move |_: &View, job: &Job| job.tool == name)
}

/// Holds if the model has recurrent state. In text: `recurrent`.
pub fn is_recurrent() -> impl Condition {
    of_job(|view: &View, _: &Job| view.states().is_some())
}

/// Holds if `condition` doesn't.
pub fn not(condition: impl Condition) -> impl Condition {
    let is_of_job = is_of_job(&condition);
    Test { is_of_job, holds: move |view: &View, job: &Job| !condition.holds(view, job) }
}

/// Adds the methods `and` and `or` to every [`Condition`].
pub trait Logic: Condition + Sized {
    /// Holds if both conditions do.
    fn and(self, other: impl Condition) -> impl Condition {
        let is_of_job = is_of_job(&self) && is_of_job(&other);
        let holds = move |view: &View, job: &Job| self.holds(view, job) && other.holds(view, job);
        Test { is_of_job, holds }
    }

    /// Holds if at least one of the conditions does.
    fn or(self, other: impl Condition) -> impl Condition {
        let is_of_job = is_of_job(&self) && is_of_job(&other);
        let holds = move |view: &View, job: &Job| self.holds(view, job) || other.holds(view, job);
        Test { is_of_job, holds }
    }
}

impl<C: Condition> Logic for C {}

/// A closure, and whether it depends [only on the job](Basis::Job).
struct Test<F> {
    is_of_job: bool,
    holds: F,
}

impl<F: Condition> Condition for Test<F> {
    fn holds(&self, view: &View, job: &Job) -> bool {
        self.holds.holds(view, job)
    }

    fn basis(&self) -> Basis<'_> {
        if self.is_of_job { Basis::Job } else { Basis::Anything }
    }
}

fn of_job(holds: impl Condition) -> impl Condition {
    Test { is_of_job: true, holds }
}

fn is_of_job(condition: &impl Condition) -> bool {
    matches!(condition.basis(), Basis::Job)
}
