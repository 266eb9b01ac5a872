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

use std::fmt;
use std::time::Duration;

use laneway_core::{Condition, Event, Job, Promise, View};

use crate::Interval;

/// No stream waits longer than `most` between two tokens, leaving out time that it spends parked,
/// preempted or stalled by its caller. In text: `expect longest_pause <= 200ms`.
pub fn longest_pause(most: Duration) -> Bound {
    Bound { measure: Measure::Pause(most), condition: None }
}

/// No caller waits longer than `most` between two tokens, even while its stream is parked or
/// preempted. In text: `expect longest_gap <= 2s`.
pub fn longest_gap(most: Duration) -> Bound {
    Bound { measure: Measure::Gap(most), condition: None }
}

/// Every first token comes within `most` of its request. In text: `expect first_token <= 2s`.
pub fn first_token(most: Duration) -> Bound {
    Bound { measure: Measure::FirstToken(most), condition: None }
}

/// No request loses its pages more than `most` times. In text: `expect preemptions <= 1`.
pub fn preemptions(most: u32) -> Bound {
    Bound { measure: Measure::Preemptions(most), condition: None }
}

/// No request is passed over more than `most` times in a row. In text: `expect passed_over <= 16`.
pub fn passed_over(most: u32) -> Bound {
    Bound { measure: Measure::PassedOver(most), condition: None }
}

/// A promise that something about each request stays within a bound.
pub struct Bound {
    measure: Measure,
    condition: Option<Box<dyn Condition>>,
}

#[derive(Clone, Copy, Debug)]
enum Measure {
    Pause(Duration),
    Gap(Duration),
    FirstToken(Duration),
    Preemptions(u32),
    PassedOver(u32),
}

impl Bound {
    /// Makes the promise only to requests for which `condition` holds.
    #[must_use]
    pub fn when(self, condition: impl Condition) -> Self {
        Self { condition: Some(Box::new(condition)), ..self }
    }

    /// The first breach among those of `jobs` that it applies to, if it applies to any.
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
    /// Whether `job` has something to measure.
    fn is_due(self, job: &Job) -> bool {
        match self {
            Self::Pause(_) => job.pause.is_some(),
            Self::Gap(_) => job.gap.is_some(),
            Self::FirstToken(_) => job.generated.0 == 1,
            Self::Preemptions(_) | Self::PassedOver(_) => true,
        }
    }

    /// What is wrong, if `job` is past the bound.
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
        match self.measure {
            Measure::Pause(most) => format!("longest_pause <= {}", Interval::Time(most)),
            Measure::Gap(most) => format!("longest_gap <= {}", Interval::Time(most)),
            Measure::FirstToken(most) => format!("first_token <= {}", Interval::Time(most)),
            Measure::Preemptions(most) => format!("preemptions <= {most}"),
            Measure::PassedOver(most) => format!("passed_over <= {most}"),
        }
    }

    fn check(&mut self, view: &View, event: &Event<'_>) -> Option<Result<(), String>> {
        match (self.measure, *event) {
            (
                Measure::Pause(_) | Measure::Gap(_) | Measure::FirstToken(_),
                Event::Stepped { step, .. },
            ) => self.judge(view, step.sampled().filter_map(|piece| view.job(piece.id))),
            (Measure::Preemptions(_), Event::Preempted(job)) => self.judge(view, [job]),
            // Otherwise a policy that never preempts would never be seen to keep it.
            (Measure::Preemptions(_), Event::Admitted(job)) if job.preemptions == 0 => {
                self.judge(view, [job])
            }
            // The count is at its highest just before the request gets further.
            (Measure::PassedOver(_), Event::Launched { step, .. }) => {
                self.judge(view, step.pieces.iter().filter_map(|piece| view.job(piece.id)))
            }
            _ => None,
        }
    }
}

impl fmt::Debug for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bound").field("measure", &self.measure).finish_non_exhaustive()
    }
}
