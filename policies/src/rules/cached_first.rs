//! `cached_first`: prompts are served while their prefixes are still cached.

use laneway_core::{Job, Policy, Purpose, Question, Questions, View};

/// Serves first the request with the longest cached prefix, unless another has been passed over
/// `at_most` times. In text: `cached_first(at_most: 16)`.
///
/// Good where many prompts share long prefixes and the pool can't keep them all. It does badly for
/// new conversations, and with a very long queue, since it looks up each waiting prompt's pages.
pub fn cached_first() -> CachedFirst {
    CachedFirst { at_most: 16 }
}

/// The rule that [`cached_first`] makes.
#[derive(Clone, Copy, Debug)]
pub struct CachedFirst {
    at_most: u32,
}

impl CachedFirst {
    /// How many later arrivals may go ahead of the earliest in the queue. The default is 16.
    #[must_use]
    pub fn at_most(self, at_most: u32) -> Self {
        Self { at_most }
    }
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
