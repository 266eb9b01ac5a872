//! Where a decode future gets its guesses of the next tokens, for speculative decoding.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use laneway_core::{Request, TokenId, panic_message};

/// Guesses how answers go on. A closure will do.
///
/// A decode step draws a token at each guess's position, and keeps a guess only if it equals the
/// draw. So guesses can save steps, and never change an answer.
pub trait Guesser: Send + Sync + 'static {
    /// Returns up to `most` tokens that may follow `answer`. The scheduler may use fewer.
    ///
    /// This runs inside the driver before each decode step, so it must be quick. If it panics, the
    /// request goes on without guesses.
    fn guess(&self, request: &Arc<Request>, answer: &[TokenId], most: usize) -> Vec<TokenId>;
}

impl<F> Guesser for F
where
    F: Fn(&Arc<Request>, &[TokenId], usize) -> Vec<TokenId> + Send + Sync + 'static,
{
    fn guess(&self, request: &Arc<Request>, answer: &[TokenId], most: usize) -> Vec<TokenId> {
        self(request, answer, most)
    }
}

/// One request's state for guessing.
pub(crate) struct Guesses {
    guesser: Arc<dyn Guesser>,
    request: Arc<Request>,
    answer: Vec<TokenId>,
    /// The most guesses that the back end takes in one step. Zero once the guesser has panicked.
    limit: usize,
}

impl Guesses {
    pub(crate) fn new(guesser: Arc<dyn Guesser>, request: Arc<Request>, limit: usize) -> Self {
        Self { guesser, request, answer: Vec::new(), limit }
    }

    pub(crate) fn extend_answer(&mut self, ids: impl Iterator<Item = TokenId>) {
        self.answer.extend(ids);
    }

    /// Asks the guesser for up to `most` tokens.
    pub(crate) fn next(&mut self, most: usize) -> Option<Vec<TokenId>> {
        let most = Some(most.min(self.limit)).filter(|&most| most > 0)?;
        let guess = || self.guesser.guess(&self.request, &self.answer, most);
        let mut ids = catch_unwind(AssertUnwindSafe(guess)).unwrap_or_else(|panic| {
            tracing::error!("the guesser panicked: {}", panic_message(&*panic));
            self.limit = 0;
            Vec::new()
        });
        ids.truncate(most);
        Some(ids)
    }
}
