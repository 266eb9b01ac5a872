//! The settings by which a token is chosen from the model's logits.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::{NoToken, TokenId, panic_message};

/// How each token is chosen. The default is greedy.
///
/// The hook applies first, then the penalties, the temperature, `top_k`, `top_p` and `min_p`.
#[derive(Clone, Debug, PartialEq, derive_setters::Setters)]
#[non_exhaustive]
#[setters(strip_option)]
pub struct Sampling {
    /// Divides the logits. 0 always takes the likeliest token.
    pub temperature: f32,
    /// Keeps only this many of the likeliest tokens.
    pub top_k: Option<u32>,
    /// Keeps the fewest likeliest tokens whose probabilities add up to this. 1 keeps all.
    pub top_p: f32,
    /// Drops tokens less likely than this share of the likeliest. 0 keeps all.
    pub min_p: f32,
    /// Scales down the logit of each token in the prompt or the answer so far. 1 does nothing.
    pub repetition_penalty: f32,
    /// Subtracted from the logit of each token in the answer so far.
    pub presence_penalty: f32,
    /// Subtracted from a token's logit for each time that it is in the answer so far.
    pub frequency_penalty: f32,
    /// Seeds the request's own random stream. If unset, the engine draws a seed at submit.
    pub seed: Option<u64>,
    /// How many of the likeliest tokens are reported with each chosen token, in `Token::top`, at
    /// most [`Self::MAX_TOP_LOGPROBS`].
    pub top_logprobs: u32,
    /// Changes the logits before anything else sees them.
    #[setters(skip)]
    pub hook: Option<LogitsHook>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            temperature: 0.0,
            top_k: None,
            top_p: 1.0,
            min_p: 0.0,
            repetition_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            seed: None,
            top_logprobs: 0,
            hook: None,
        }
    }
}

impl Sampling {
    /// The largest allowed `top_logprobs`.
    pub const MAX_TOP_LOGPROBS: u32 = 64;

    /// Always takes the likeliest token.
    pub fn greedy() -> Self {
        Self::default()
    }

    /// Has `hook` change the logits of each token, given the answer so far. A logit of -∞ rules its
    /// token out, which is how output is constrained. Log-probabilities are those after the hook.
    ///
    /// The hook runs once for each token, in order, on the back end's thread, and the whole step
    /// waits for it. If it panics or rules every token out, its request fails and no other does.
    ///
    /// ```
    /// use laneway_core::Sampling;
    ///
    /// // The answer begins with one of the first ten tokens.
    /// let sampling = Sampling::greedy().hook(|answer, logits| {
    ///     if answer.is_empty() {
    ///         logits[10..].fill(f32::NEG_INFINITY);
    ///     }
    /// });
    /// ```
    #[must_use]
    pub fn hook(self, hook: impl Fn(&[TokenId], &mut [f32]) + Send + Sync + 'static) -> Self {
        Self { hook: Some(LogitsHook(Arc::new(hook))), ..self }
    }

    /// The first setting that is out of range, and what it must be.
    #[doc(hidden)]
    pub fn fault(&self) -> Option<(&'static str, &'static str)> {
        let positive = f32::MIN_POSITIVE;
        let checks = [
            ((0.0..=f32::MAX).contains(&self.temperature), "temperature", "0 or more"),
            (self.top_k != Some(0), "top_k", "1 or more"),
            ((positive..=1.0).contains(&self.top_p), "top_p", "above 0 and at most 1"),
            ((0.0..=1.0).contains(&self.min_p), "min_p", "from 0 to 1"),
            (
                (positive..=f32::MAX).contains(&self.repetition_penalty),
                "repetition_penalty",
                "above 0",
            ),
            (self.presence_penalty.is_finite(), "presence_penalty", "a finite number"),
            (self.frequency_penalty.is_finite(), "frequency_penalty", "a finite number"),
            (self.top_logprobs <= Self::MAX_TOP_LOGPROBS, "top_logprobs", "at most 64"),
        ];
        checks.into_iter().find(|(holds, ..)| !holds).map(|(_, setting, range)| (setting, range))
    }
}

/// A caller's function that changes a row of logits. See [`Sampling::hook`].
#[derive(Clone, derive_more::Debug)]
#[debug("LogitsHook")]
pub struct LogitsHook(Arc<Hook>);

type Hook = dyn Fn(&[TokenId], &mut [f32]) + Send + Sync;

impl LogitsHook {
    /// Runs the hook on the `logits` of the token that follows `answer`.
    pub fn apply(&self, answer: &[TokenId], logits: &mut [f32]) -> Result<(), NoToken> {
        catch_unwind(AssertUnwindSafe(|| self.0(answer, logits)))
            .map_err(|panic| NoToken::HookPanicked(panic_message(&*panic).into()))
    }
}

/// A hook equals its clones.
impl PartialEq for LogitsHook {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
