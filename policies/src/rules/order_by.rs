//! `order_by`: serves requests in the order of any formula.

use laneway_core::{Basis, Job, Policy, Purpose, Question, Questions, View};

/// Serves first the request with the lowest `key`. In text: `order_by(EXPRESSION)`.
///
/// A key of NaN counts as no opinion, and sorts last. Good for trying an idea in one line. It does
/// badly if some request's key stays high for ever, because that request starves. Subtract the time
/// waited from the key, or put [`overdue_first`](crate::overdue_first) before this rule.
pub fn order_by<F: Fn(&View, &Job) -> f64 + Send + 'static>(key: F) -> RankBy<F> {
    RankBy { name: "order_by(..)", purpose: Purpose::Serve, key, is_of_job: false }
}

/// The rule that [`order_by`], [`evict_by`](crate::evict_by) and
/// [`earliest_deadline`](crate::earliest_deadline) make.
#[derive(Clone, Copy, derive_more::Debug)]
#[debug("{name}")]
pub struct RankBy<F> {
    pub(super) name: &'static str,
    pub(super) purpose: Purpose,
    pub(super) key: F,
    pub(super) is_of_job: bool,
}

impl<F> RankBy<F> {
    /// Promises that the key depends [only on the job](Basis::Job), and not on the time or the rest
    /// of the view. An admission then needn't rank the whole queue. In text this is worked out from
    /// the expression.
    #[must_use]
    pub fn of_job_alone(self) -> Self {
        Self { is_of_job: true, ..self }
    }
}

impl<F: Fn(&View, &Job) -> f64 + Send + 'static> Policy for RankBy<F> {
    fn name(&self) -> String {
        self.name.into()
    }

    fn answers(&self) -> Questions {
        Question::Rank.into()
    }

    fn rank(&self, view: &View, job: &Job, purpose: Purpose) -> Option<f64> {
        (purpose == self.purpose).then(|| (self.key)(view, job)).filter(|key| !key.is_nan())
    }

    fn basis(&self) -> Basis<'_> {
        if self.is_of_job || self.purpose != Purpose::Serve { Basis::Job } else { Basis::Anything }
    }
}
