//! `order_by`: serves requests in the order of any formula.

use laneway_core::{Job, Policy, Purpose, Question, Questions, View};

/// Serves first the request with the lowest `key`. In text: `order_by(EXPRESSION)`.
///
/// A key of NaN counts as no opinion, and sorts last. Good for trying an idea in one line. It does
/// badly if some request's key stays high for ever, because that request starves. Subtract the time
/// waited from the key, or put [`overdue_first`](crate::overdue_first) before this rule.
pub fn order_by<F: Fn(&View, &Job) -> f64 + Send + 'static>(key: F) -> OrderBy<F> {
    OrderBy(key)
}

/// The rule that [`order_by`] makes.
#[derive(Clone, Copy, Debug)]
pub struct OrderBy<F>(F);

impl<F: Fn(&View, &Job) -> f64 + Send + 'static> Policy for OrderBy<F> {
    fn name(&self) -> String {
        "order_by(..)".into()
    }

    fn answers(&self) -> Questions {
        Question::Rank.into()
    }

    fn rank(&self, view: &View, job: &Job, purpose: Purpose) -> Option<f64> {
        (purpose == Purpose::Serve).then(|| self.0(view, job)).filter(|key| !key.is_nan())
    }
}
