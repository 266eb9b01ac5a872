//! `earliest_deadline`: serves first the request whose next token is due soonest.

use laneway_core::{Job, Purpose, View};

use super::RankBy;

/// Serves first the request whose next token is due soonest, by its first-token or per-token
/// target, or by its timeout if that comes sooner. In text: `earliest_deadline`.
///
/// Requests with no target and no timeout go last. Good while the device can meet every target. It
/// does badly in overload, where it serves requests that are already late and so makes the rest
/// late too. Shed load with [`wait_limit`](crate::wait_limit) to prevent that.
pub fn earliest_deadline() -> RankBy<impl Fn(&View, &Job) -> f64 + Copy + Send> {
    RankBy { name: "earliest_deadline", purpose: Purpose::Serve, key: due, is_of_job: true }
}

/// The time at which the next token of `job` is due. It is NaN, which means no opinion, if the
/// request has no deadline.
fn due(_: &View, job: &Job) -> f64 {
    let next_token = match job.last_token {
        None => job.request.first_token_target.map(|target| job.arrived + target),
        Some(last) => job.request.per_token_target.map(|target| last + target),
    };
    let end = job.request.timeout.map(|timeout| job.arrived + timeout);
    next_token.into_iter().chain(end).min().map_or(f64::NAN, |due| due.0 as f64)
}
