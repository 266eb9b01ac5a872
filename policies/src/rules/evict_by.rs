//! `evict_by`: chooses which request loses its slot or KV pages when there are too few.

use laneway_core::{Job, Policy, Purpose, Question, Questions, View};

/// Takes pages or a slot first from the request with the lowest `key`. In text:
/// `evict_by(EXPRESSION)`.
///
/// Without this rule, the latest arrival is the victim. A key of NaN counts as no opinion, and
/// sorts last.
///
/// Good with the key `read_tokens`, which wastes the least work, or `-read_tokens`, which frees the
/// most pages. The latter does badly for long requests, which may be preempted and read again
/// repeatedly.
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
