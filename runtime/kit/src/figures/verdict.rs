//! The judgement of one request against its targets.

use std::time::Duration;

use laneway_core::{Ending, Job, Time};

/// Whether one request attains its targets, and by how much it misses them.
///
/// A request attains if it is answered, and its first token and every gap are within its targets.
/// A target that it doesn't have can't be missed. A refused or failed request is unanswered, and so
/// is one whose caller left before the first token. A caller that leaves later is judged on what it
/// saw until then, which includes the wait that it was in.
///
/// Start from the default. Call [`token`](Self::token) after each step that samples the request,
/// and [`end`](Self::end) when it ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// How far the wait for the first token went past its target, or zero.
    pub first_token_late: Duration,
    /// How far the longest gap went past its target, or zero.
    pub gap_late: Duration,
    /// Whether the request was refused, failed, or was cancelled before its first token.
    pub unanswered: bool,
}

impl Verdict {
    /// The verdict on a request that was refused before it reached the scheduler.
    pub const REFUSED: Self =
        Self { first_token_late: Duration::ZERO, gap_late: Duration::ZERO, unanswered: true };

    /// Judges the wait for the token that `job` has just got.
    #[inline]
    pub fn token(&mut self, job: &Job) {
        match (job.gap, job.first_token) {
            (Some(gap), _) => self.gap(job, gap),
            (None, Some(time)) => self.wait(job, time),
            (None, None) => {}
        }
    }

    /// Judges how `job` ended at `now`, and any wait that the ending cut short.
    pub fn end(&mut self, job: &Job, ending: &Ending, now: Time) {
        self.unanswered = match ending {
            Ending::Finished(_) => return,
            Ending::Cancelled => job.first_token.is_none(),
            Ending::Refused(_) | Ending::Failed(_) => true,
        };
        self.wait_so_far(job, now);
    }

    /// Whether the request attains, as far as it has been judged.
    #[inline]
    pub fn attains(&self) -> bool {
        *self == Self::default()
    }

    /// Judges the wait that `job` is still in at `now`.
    pub(super) fn wait_so_far(&mut self, job: &Job, now: Time) {
        match job.last_token {
            None => self.wait(job, now),
            // A stalled stream's caller is not waiting for a token.
            Some(_) if job.stalled => {}
            Some(last) => self.gap(job, now - last),
        }
    }

    /// Judges a wait for the first token that lasted until `time`.
    fn wait(&mut self, job: &Job, time: Time) {
        self.first_token_late = excess(time - job.arrived, job.request.first_token_target);
    }

    #[inline]
    fn gap(&mut self, job: &Job, gap: Duration) {
        self.gap_late = self.gap_late.max(excess(gap, job.request.per_token_target));
    }
}

#[inline]
fn excess(wait: Duration, target: Option<Duration>) -> Duration {
    target.map_or(Duration::ZERO, |target| wait.saturating_sub(target))
}
