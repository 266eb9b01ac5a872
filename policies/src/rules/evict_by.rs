//! `evict_by`: who loses their room when there isn't enough.

use laneway_core::{Job, Policy, Purpose, Question, Questions, View};

/// Takes pages or a slot first from the request with the lowest `key`. In text:
/// `evict_by(EXPRESSION)`.
///
/// Without it, the latest arrival is the victim. A key that is NaN is no opinion, and sorts last.
/// Good for losing the least work, with `read_tokens`, or freeing the most, with `-read_tokens`.
/// The second does badly for long requests, which may be read again and again.
pub fn evict_by<F: Fn(&View, &Job) -> f64 + Send + 'static>(key: F) -> EvictBy<F> {
    EvictBy(key)
}

/// The rule that [`evict_by`] makes.
#[derive(Clone, Copy, Debug)]
pub struct EvictBy<F>(F);

impl<F: Fn(&View, &Job) -> f64 + Send + 'static> Policy for EvictBy<F> {
    fn name(&self) -> String {
        "evict_by(..)".into()
    }

    fn answers(&self) -> Questions {
        Question::Rank.into()
    }

    fn rank(&self, view: &View, job: &Job, purpose: Purpose) -> Option<f64> {
        (purpose == Purpose::Evict).then(|| self.0(view, job)).filter(|key| !key.is_nan())
    }
}
