//! `earliest_deadline`: serves first the request whose next token is due soonest.

use laneway_core::{Job, Policy, Purpose, Question, Questions, View};

/// Serves first the request whose next token is due soonest, by its first-token or per-token
/// target, or by its timeout if that comes sooner. In text: `earliest_deadline`.
///
/// Requests with no target and no timeout go last. Good while the device can meet every target. It
/// does badly in overload, where it serves requests that are already late and so makes the rest
/// late too. Shed load with [`wait_limit`](crate::wait_limit) to prevent that.
pub fn earliest_deadline() -> EarliestDeadline {
    EarliestDeadline(())
}

/// The rule that [`earliest_deadline`] makes.
#[derive(Clone, Copy, Debug)]
pub struct EarliestDeadline(());

impl Policy for EarliestDeadline {
    fn name(&self) -> String {
        "earliest_deadline".into()
    }

    fn answers(&self) -> Questions {
        Question::Rank.into()
    }

    fn rank(&self, _: &View, job: &Job, purpose: Purpose) -> Option<f64> {
        let next_token = match job.last_token {
            None => job.request.first_token_target.map(|target| job.arrived + target),
            Some(last) => job.request.per_token_target.map(|target| last + target),
        };
        let end = job.request.timeout.map(|timeout| job.arrived + timeout);
        let due = next_token.into_iter().chain(end).min()?;
        (purpose == Purpose::Serve).then_some(due.0 as f64)
    }
}
