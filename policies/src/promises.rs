//! Bounds that a policy can promise, with [`expect`](laneway_core::Compose::expect).
//!
//! ```
//! use std::time::Duration;
//!
//! use laneway_core::Compose;
//! use laneway_policies::{promises, read_beside};
//!
//! let policy = read_beside(Duration::from_millis(150))
//!     .expect(promises::longest_pause(Duration::from_millis(200)));
//! ```

use std::time::Duration;

use derive_more::{Debug, Display};
use laneway_core::{Condition, Event, Job, Promise, View};

/// Promises that no stream waits longer than `most` between two tokens. Time spent parked,
/// preempted or stalled by the caller doesn't count. In text: `expect longest_pause <= 200ms`.
pub fn longest_pause(most: Duration) -> Bound {
    Bound { measure: Measure::Pause(most), condition: None }
}

/// Promises that no caller waits longer than `most` between two tokens, including time that its
/// stream spends parked or preempted. In text: `expect longest_gap <= 2s`.
pub fn longest_gap(most: Duration) -> Bound {
    Bound { measure: Measure::Gap(most), condition: None }
}

/// Promises that each request gets its first token within `most` of arriving. In text:
/// `expect first_token <= 2s`.
pub fn first_token(most: Duration) -> Bound {
    Bound { measure: Measure::FirstToken(most), condition: None }
}

/// Promises that no request loses its KV pages more than `most` times. In text:
/// `expect preemptions <= 1`.
pub fn preemptions(most: u32) -> Bound {
    Bound { measure: Measure::Preemptions(most), condition: None }
}

/// Promises that later arrivals overtake no request more than `most` times in a row. In text:
/// `expect passed_over <= 16`.
pub fn passed_over(most: u32) -> Bound {
    Bound { measure: Measure::PassedOver(most), condition: None }
}

/// A promise that some measurement of each request, such as its longest pause, stays within a
/// bound.
#[derive(Debug)]
pub struct Bound {
    measure: Measure,
    #[debug(skip)]
    condition: Option<Box<dyn Condition>>,
}

#[derive(Clone, Copy, Debug, Display)]
enum Measure {
    #[display("longest_pause <= {_0:?}")]
    Pause(Duration),
    #[display("longest_gap <= {_0:?}")]
    Gap(Duration),
    #[display("first_token <= {_0:?}")]
    FirstToken(Duration),
    #[display("preemptions <= {_0}")]
    Preemptions(u32),
    #[display("passed_over <= {_0}")]
    PassedOver(u32),
}

impl Bound {
    /// Makes the promise only to requests for which `condition` holds.
    #[must_use]
    pub fn when(self, condition: impl Condition) -> Self {
        Self { condition: Some(Box::new(condition)), ..self }
    }

    /// Checks the bound for each of `jobs` that the promise covers, and reports the first breach.
    /// Returns `None` if the promise covers none of them.
    fn judge<'a>(
        &self,
        view: &View,
        jobs: impl IntoIterator<Item = &'a Job>,
    ) -> Option<Result<(), String>> {
        let is_owed = |job| self.condition.as_ref().is_none_or(|it| it.holds(view, job));
        let jobs = jobs.into_iter().filter(|job| self.measure.is_due(job) && is_owed(job));
        let mut breaches = jobs.map(|job| self.measure.breach(job)).peekable();
        breaches.peek()?;
        Some(breaches.flatten().next().map_or(Ok(()), Err))
    }
}

impl Measure {
    /// Whether `job` has a value for this measure now. For instance, a pause needs two tokens.
    fn is_due(self, job: &Job) -> bool {
        match self {
            Self::Pause(_) => job.pause.is_some(),
            Self::Gap(_) => job.gap.is_some(),
            Self::FirstToken(_) => job.generated.0 == 1,
            Self::Preemptions(_) | Self::PassedOver(_) => true,
        }
    }

    /// Describes how `job` exceeds the bound, or returns `None` if it is within it.
    fn breach(self, job: &Job) -> Option<String> {
        let Job { id, preemptions, passed_over, .. } = job;
        match self {
            Self::Pause(most) => {
                let pause = job.pause.filter(|&pause| pause > most)?;
                Some(format!("{id} paused for {pause:.1?}"))
            }
            Self::Gap(most) => {
                let gap = job.gap.filter(|&gap| gap > most)?;
                Some(format!("{id} went {gap:.1?} without a token"))
            }
            Self::FirstToken(most) => {
                let wait = job.first_token? - job.arrived;
                (wait > most).then(|| format!("{id} got its first token after {wait:.1?}"))
            }
            Self::Preemptions(most) => {
                (*preemptions > most).then(|| format!("{id} was preempted {preemptions} times"))
            }
            Self::PassedOver(most) => {
                (*passed_over > most).then(|| format!("{id} was passed over {passed_over} times"))
            }
        }
    }
}

impl Promise for Bound {
    fn name(&self) -> String {
        self.measure.to_string()
    }

    fn check(&mut self, view: &View, event: &Event<'_>) -> Option<Result<(), String>> {
        match (self.measure, *event) {
            (
                Measure::Pause(_) | Measure::Gap(_) | Measure::FirstToken(_),
                Event::Stepped { step, .. },
            ) => self.judge(view, step.sampled().filter_map(|piece| view.job(piece.id))),
            (Measure::Preemptions(_), Event::Preempted(job)) => self.judge(view, [job]),
            // A first admission counts as a successful check. Otherwise a policy that never
            // preempts would be reported as never having had this promise tested.
            (Measure::Preemptions(_), Event::Admitted(job)) if job.preemptions == 0 => {
                self.judge(view, [job])
            }
            // `passed_over` is reset when a request makes progress, so it peaks when a step that
            // includes the request is launched.
            (Measure::PassedOver(_), Event::Launched { step, .. }) => {
                self.judge(view, step.pieces.iter().filter_map(|piece| view.job(piece.id)))
            }
            _ => None,
        }
    }
}
