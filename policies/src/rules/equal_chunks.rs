//! `equal_chunks`: no short chunk at the end of a prompt.

use laneway_core::{Cut, Job, Policy, Question, Questions, Rows, Tokens, View};

/// Cuts the uncached part of a prompt into the fewest chunks, all of one size but the last. In
/// text: `equal_chunks(round_to: 256)`.
///
/// Good where experts stream from host memory: the passes are as few as before, and each borrows
/// less of the expert cache. A last chunk below the back end's
/// [`stream_all_from`](laneway_core::Capabilities::stream_all_from) is cheaper than a full pass,
/// so there the plain split stays. It gains nothing where a step's cost is linear in its rows.
pub fn equal_chunks() -> EqualChunks {
    EqualChunks { round_to: Tokens(256) }
}

/// The rule that [`equal_chunks`] makes.
#[derive(Clone, Copy, Debug)]
pub struct EqualChunks {
    round_to: Tokens,
}

impl EqualChunks {
    /// Rounds the size up to a multiple of this, but never past the limit. The default is 256.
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
