//! `chunk_limit`: bounds how many tokens of a prompt are read (prefilled) at a time.

use std::fmt;

use derive_more::From;
use laneway_core::{Draft, Lane, Limit, Policy, Question, Questions, Rows, Tokens, View};

/// When its limit doesn't fit, `auto` rounds down to a multiple of this many tokens. Below this
/// size it rounds down to a power of two.
const STRIDE: u32 = 1024;

/// Reads prompts in chunks of at most `size`. In text: `chunk_limit(2048)`, `chunk_limit(auto)`
/// or `chunk_limit(auto: 16384)`.
///
/// Good for bounding the size of a read's buffers, and how long a read runs before it can give way
/// or be cancelled. Small chunks do badly where experts are uploaded from host memory, because
/// every chunk uploads them all again.
pub fn chunk_limit(size: impl Into<ChunkSize>) -> ChunkLimit {
    ChunkLimit(size.into())
}

/// The rule that [`chunk_limit`] makes.
#[derive(Clone, Copy, Debug)]
pub struct ChunkLimit(ChunkSize);

/// The largest chunk that [`chunk_limit`] allows.
#[derive(Clone, Copy, Debug, From, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChunkSize {
    /// This many tokens, or as many as the back end can take if that is fewer.
    #[from]
    Fixed(Tokens),
    /// This many tokens, if every stage's expert cache can lend enough memory for their buffers.
    /// Otherwise the largest multiple of 1,024 tokens that fits, or if even 1,024 are too many, the
    /// largest power of two.
    Auto(Tokens),
}

impl ChunkSize {
    /// The size that a bare `auto` means in text: at most 8,192 tokens.
    pub const AUTO: Self = Self::Auto(Tokens(8192));
}

impl fmt::Display for ChunkSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Fixed(size) => write!(f, "{}", size.0),
            Self::AUTO => write!(f, "auto"),
            Self::Auto(most) => write!(f, "auto: {}", most.0),
        }
    }
}

impl Policy for ChunkLimit {
    fn name(&self) -> String {
        format!("chunk_limit({})", self.0)
    }

    fn answers(&self) -> Questions {
        Question::Limit.into()
    }

    fn limit(&self, view: &View, draft: &Draft<'_>) -> Option<Limit> {
        if draft.lane != Lane::Read {
            return None;
        }
        let lendable = view.capabilities().lendable_rows();
        let chunk = match self.0 {
            ChunkSize::Fixed(size) => size.rows(),
            ChunkSize::Auto(most) if most.rows() <= lendable => most.rows(),
            ChunkSize::Auto(_) => step_down(lendable),
        };
        // The limit applies to the whole step, so add one row for each stream mixed into it.
        Some(Limit::rows(chunk + Rows::of(draft.jobs.len() - 1)))
    }
}

/// Rounds `most` down to a multiple of [`STRIDE`], or to a power of two if it is below that.
fn step_down(Rows(most): Rows) -> Rows {
    Rows(if most >= STRIDE { most - most % STRIDE } else { 1 << most.max(1).ilog2() })
}
