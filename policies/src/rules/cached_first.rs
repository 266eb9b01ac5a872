//! `cached_first`: serves prompts while their prefixes are still in the prefix cache.

use derive_setters::Setters;
use laneway_core::{Job, Policy, Purpose, Question, Questions, View};

/// Serves first the request with the longest cached prefix, unless another has been passed over
/// `at_most` times. In text: `cached_first(at_most: 16)`.
///
/// Good where many prompts share long prefixes and the KV cache can't keep them all. It does badly
/// for new conversations, which have nothing cached. It is also slow with a very long queue,
/// because it looks up every waiting prompt in the prefix cache.
pub fn cached_first() -> CachedFirst {
    CachedFirst { at_most: 16 }
}

/// The rule that [`cached_first`] makes.
#[derive(Clone, Copy, Debug, Setters)]
pub struct CachedFirst {
    /// How many later arrivals may overtake the oldest waiting request. The default is 16.
    at_most: u32,
}

impl Policy for CachedFirst {
    fn name(&self) -> String {
        format!("cached_first(at_most: {})", self.at_most)
    }

    fn answers(&self) -> Questions {
        Question::Rank.into()
    }

    fn rank(&self, view: &View, job: &Job, purpose: Purpose) -> Option<f64> {
        (purpose == Purpose::Serve).then(|| match job.passed_over >= self.at_most {
            true => f64::NEG_INFINITY,
            false => -f64::from(view.cached(job).0),
        })
    }
}
