//! `evict_by`: chooses which request loses its slot or KV pages when there are too few.

use laneway_core::{Job, Purpose, View};

use super::RankBy;

/// Takes pages or a slot first from the request with the lowest `key`. In text:
/// `evict_by(EXPRESSION)`.
///
/// Without this rule, they are taken from the latest arrival. A key of NaN counts as no opinion,
/// and sorts last.
///
/// Good with the key `read_tokens`, which wastes the least work, or `-read_tokens`, which frees the
/// most pages. The latter does badly for long requests, which may be preempted and read again
/// repeatedly.
pub fn evict_by<F: Fn(&View, &Job) -> f64 + Send + 'static>(key: F) -> RankBy<F> {
    RankBy { name: "evict_by(..)", purpose: Purpose::Evict, key, is_of_job: false }
}
