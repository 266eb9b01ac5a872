//! Constraints, which limit the tokens that an answer may have.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{NoToken, Refusal, TokenId, panic_message};

/// Why a [`Constraint`] failed. Any error or string converts into it.
///
/// The request fails with [`NoToken::Constraint`] and the error's message. If the error is the
/// [`Refusal`] that the memory for requests gave, it fails with [`NoToken::NoMemory`] instead.
pub type ConstraintError = Box<dyn std::error::Error + Send + Sync>;

/// Says which tokens may come next in an answer, as a grammar does.
///
/// Each submitted request gets its own [`fork`](Self::fork), which is made at submit. The other
/// methods run on the back end's threads, where an error or a panic fails that request and no
/// other.
///
/// With speculative decoding, a constraint is also moved past guesses that it allows. If a method
/// fails after a guess, the request goes on, and the guess may then be rolled back. So a failed
/// call should leave the constraint as it was.
pub trait Constraint: Send + 'static {
    /// Clears the bits of the tokens that may not come next. Token `id` is bit `id % 32` of
    /// `allowed[id / 32]`, and every bit is set on entry.
    fn mask(&mut self, allowed: &mut [u32]) -> Result<(), ConstraintError>;

    /// Moves past `token`, which the last mask allowed.
    fn accept(&mut self, token: TokenId) -> Result<(), ConstraintError>;

    /// Takes back the last `tokens` accepted tokens, which were wrong guesses.
    fn roll_back(&mut self, tokens: usize) -> Result<(), ConstraintError>;

    /// An independent copy in the same state.
    fn fork(&self) -> Box<dyn Constraint>;
}

/// A request's [`Constraint`], with its place in the answer. Clones share both.
#[derive(Clone, derive_more::Debug)]
#[debug("SharedConstraint")]
pub struct SharedConstraint(Arc<Mutex<Cursor>>);

struct Cursor {
    constraint: Box<dyn Constraint>,
    /// The tokens that `constraint` has accepted.
    accepted: Vec<TokenId>,
    /// How many of `accepted` are known to be in the answer. The rest are guesses.
    committed: usize,
    /// The mask that follows `accepted`, or nothing if it has not been computed.
    allowed: Vec<u32>,
    /// Whether a back end has asked for any mask.
    is_used: bool,
}

impl SharedConstraint {
    pub(crate) fn new(constraint: Box<dyn Constraint>) -> Self {
        Self::after(constraint, Vec::new())
    }

    fn after(constraint: Box<dyn Constraint>, accepted: Vec<TokenId>) -> Self {
        let cursor = Cursor { constraint, accepted, committed: 0, allowed: vec![], is_used: false };
        Self(Arc::new(Mutex::new(cursor)))
    }

    fn cursor(&self) -> MutexGuard<'_, Cursor> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a back end has asked for any mask. One that draws a token without asking ignores the
    /// constraint.
    pub(crate) fn is_used(&self) -> bool {
        self.cursor().is_used
    }

    /// A constraint for another request, which shares no state with this one.
    #[doc(hidden)]
    #[must_use]
    pub fn fork(&self) -> Self {
        let cursor = self.cursor();
        Self::after(cursor.constraint.fork(), cursor.accepted.clone())
    }

    /// The mask of the token that follows `answer` and then `guesses`, among `vocabulary` tokens.
    /// It is laid out as in [`Constraint::mask`]. Each call's `answer` must extend that of the call
    /// before.
    ///
    /// A guess that the constraint rules out can't equal the draw before it, so the token after it
    /// is never used. Its mask allows everything.
    ///
    /// # Errors
    ///
    /// If the constraint fails or panics.
    pub fn mask_after(
        &self,
        answer: &[TokenId],
        guesses: &[TokenId],
        vocabulary: usize,
    ) -> Result<Vec<u32>, NoToken> {
        let words = vocabulary.div_ceil(32);
        self.with_cursor(|cursor| match cursor.move_to(answer, guesses, words)? {
            true => cursor.mask(words).map(<[u32]>::to_vec),
            false => Ok(vec![u32::MAX; words]),
        })
    }

    fn with_cursor<T>(
        &self,
        work: impl FnOnce(&mut Cursor) -> Result<T, ConstraintError>,
    ) -> Result<T, NoToken> {
        let cursor = &mut *self.cursor();
        cursor.is_used = true;
        catch_unwind(AssertUnwindSafe(|| work(cursor)))
            .unwrap_or_else(|panic| Err(format!("it panicked: {}", panic_message(&*panic)).into()))
            .map_err(|error| match error.downcast::<Refusal>() {
                Ok(refusal) => NoToken::NoMemory(*refusal),
                Err(error) => NoToken::Constraint(error.to_string().into()),
            })
    }
}

impl Cursor {
    /// Rolls back and accepts tokens until the constraint has accepted `answer` and `guesses`.
    /// Returns false if it stopped at a guess that the constraint rules out.
    fn move_to(
        &mut self,
        answer: &[TokenId],
        guesses: &[TokenId],
        words: usize,
    ) -> Result<bool, ConstraintError> {
        let known = self.committed.min(answer.len());
        let wanted = answer[known..].iter().chain(guesses);
        let kept = known + wanted.zip(&self.accepted[known..]).take_while(|(a, b)| a == b).count();
        if kept < self.accepted.len() {
            self.constraint.roll_back(self.accepted.len() - kept)?;
            self.accepted.truncate(kept);
            self.allowed.clear();
        }
        answer.iter().skip(kept).try_for_each(|&token| self.accept(token))?;
        self.committed = answer.len();
        for &guess in &guesses[kept.saturating_sub(answer.len())..] {
            let word = self.mask(words)?.get(guess as usize / 32);
            if word.is_none_or(|word| word >> (guess % 32) & 1 == 0) {
                return Ok(false);
            }
            self.accept(guess)?;
        }
        Ok(true)
    }

    fn accept(&mut self, token: TokenId) -> Result<(), ConstraintError> {
        self.constraint.accept(token)?;
        self.accepted.push(token);
        self.allowed.clear();
        Ok(())
    }

    fn mask(&mut self, words: usize) -> Result<&[u32], ConstraintError> {
        if self.allowed.len() != words {
            let mut allowed = std::mem::take(&mut self.allowed);
            allowed.clear();
            allowed.resize(words, u32::MAX);
            self.constraint.mask(&mut allowed)?;
            self.allowed = allowed;
        }
        Ok(&self.allowed)
    }
}

/// A constraint equals its clones.
impl PartialEq for SharedConstraint {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
