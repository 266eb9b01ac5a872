//! `equal_chunks`: cuts a prompt into chunks of equal size, instead of full ones and a remainder.

use laneway_core::{Cut, Job, Policy, Question, Questions, Rows, Tokens, View};

/// Cuts the uncached part of a prompt into as few chunks as the limit allows, and makes them equal
/// in size, apart from rounding. In text: `equal_chunks(round_to: 256)`.
///
/// Good where experts are uploaded from host memory. There are as many chunks as before, so no more
/// uploads, but each chunk is smaller and borrows less of the expert cache for its buffers.
///
/// The rule keeps full chunks and a remainder if the remainder has fewer rows than the back end's
/// [`stream_all_from`](laneway_core::Capabilities::stream_all_from), because so short a chunk
/// uploads only the experts that it routes to. It gains nothing where a step's cost is linear in
/// its rows.
pub fn equal_chunks() -> EqualChunks {
    EqualChunks { round_to: Tokens(256) }
}

/// The rule that [`equal_chunks`] makes.
#[derive(Clone, Copy, Debug)]
pub struct EqualChunks {
    round_to: Tokens,
}

impl EqualChunks {
    /// Rounds the chunk size up to a multiple of `round_to`, but never past the chunk limit. The
    /// default is 256.
    #[must_use]
    pub fn round_to(self, round_to: Tokens) -> Self {
        Self { round_to: round_to.max(Tokens(1)) }
    }
}

impl Policy for EqualChunks {
    fn name(&self) -> String {
        format!("equal_chunks(round_to: {})", self.round_to.0)
    }

    fn answers(&self) -> Questions {
        Question::Split.into()
    }

    fn split(&self, view: &View, read: &Job, limit: Rows) -> Option<Cut> {
        let Tokens(whole) = read.uncached();
        let chunks = whole.div_ceil(limit.0);
        let last = Rows(whole - (chunks - 1) * limit.0);
        let size = if last < view.capabilities().stream_all_from {
            limit
        } else {
            let rounded = whole.div_ceil(chunks).checked_next_multiple_of(self.round_to.0);
            rounded.map_or(limit, Rows).min(limit)
        };
        Some(Cut::rows(size.min(read.remaining().rows())))
    }
}
