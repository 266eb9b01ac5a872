//! Choosing a token from a row of logits.

mod draw;
mod logits;

use laneway_core::{Failure, NoToken, Piece, Sampling, Token, TokenId};

use self::draw::{Draw, random_stream};
use self::logits::{Likeliest, Softmax};
use crate::Sampled;

/// Chooses tokens as a request's [`Sampling`] asks, for any [`Backend`](crate::Backend).
///
/// A sampler holds only scratch memory. A choice depends on the arguments of
/// [`sample`](Self::sample) and nothing else, so one sampler serves any number of requests, and
/// preemption doesn't change a request's tokens.
///
/// ```
/// use laneway_core::Sampling;
/// use laneway_engine::Sampler;
///
/// let (prompt, answer) = ([0, 2], [1]);
/// let sampling = Sampling::greedy().presence_penalty(1.5);
/// let token = Sampler::default().sample(&[0.0, 3.0, 2.0], &sampling, &prompt, &answer)?;
/// assert_eq!(token.id, 2);
/// # Ok::<(), laneway_core::NoToken>(())
/// ```
#[derive(Debug, Default)]
pub struct Sampler {
    /// A copy of the logits, for a constraint and a hook to change.
    hooked: Vec<f32>,
    /// The tokens that a constraint allows, one bit for each.
    allowed: Vec<u32>,
    /// Scratch for an answer followed by guesses.
    history: Vec<TokenId>,
    penalties: Penalties,
    likeliest: Likeliest,
    draw: Draw,
}

impl Sampler {
    /// Chooses the next token of `piece`'s request, from the logits of its last row.
    pub fn sample_piece(&mut self, piece: &Piece, logits: &[f32]) -> Sampled {
        self.sample_row(piece, 0, logits)
    }

    /// Chooses a token from the logits of one of `piece`'s sampled rows. Row 0 is the last row
    /// before the piece's guesses, and row `n` is that of its `n`th guess.
    ///
    /// The random stream, the penalties and the hook all treat the first `row` guesses as part of
    /// the answer. So if those guesses are right, the token is the one that plain decoding gives.
    pub fn sample_row(&mut self, piece: &Piece, row: usize, logits: &[f32]) -> Sampled {
        let (request, guesses) = (&piece.request, &piece.guesses[..row.min(piece.guesses.len())]);
        self.allowed.clear();
        if let Some(constraint) = &request.constraint {
            self.allowed.resize(logits.len().div_ceil(32), 0);
            let masked = constraint.mask_after(&piece.answer, guesses, &mut self.allowed);
            masked.map_err(Failure::NoToken)?;
        }
        let mut history = std::mem::take(&mut self.history);
        let answer = if guesses.is_empty() {
            &piece.answer
        } else {
            history.clone_from(&piece.answer);
            history.extend(guesses);
            &history
        };
        let token = self.sample_allowed(logits, &request.sampling, &request.prompt, answer);
        self.history = history;
        token.map_err(Failure::NoToken)
    }

    /// Chooses the token that follows `prompt` and `answer`, from one logit for each token id.
    ///
    /// A token whose logit is NaN or -∞ is never chosen or reported. Of equal logits, the lower id
    /// counts as the likelier. A `sampling` without a seed draws as with seed 0.
    ///
    /// # Errors
    ///
    /// If no token can be chosen.
    pub fn sample(
        &mut self,
        logits: &[f32],
        sampling: &Sampling,
        prompt: &[TokenId],
        answer: &[TokenId],
    ) -> Result<Token, NoToken> {
        self.allowed.clear();
        self.sample_allowed(logits, sampling, prompt, answer)
    }

    /// Like [`sample`](Self::sample), among the tokens in `self.allowed` unless that is empty.
    fn sample_allowed(
        &mut self,
        logits: &[f32],
        sampling: &Sampling,
        prompt: &[TokenId],
        answer: &[TokenId],
    ) -> Result<Token, NoToken> {
        if sampling.hook.is_none() && self.allowed.is_empty() {
            return self.choose(logits, sampling, prompt, answer).ok_or(NoToken::BadLogits);
        }
        // Check the model's own logits first, so that a hook that forces a token can't hide a model
        // that gives only NaN.
        logits::peak(logits).ok_or(NoToken::BadLogits)?;
        let mut hooked = std::mem::take(&mut self.hooked);
        logits.clone_into(&mut hooked);
        for (logits, word) in hooked.chunks_mut(32).zip(&self.allowed) {
            for (bit, logit) in logits.iter_mut().enumerate() {
                *logit = if word >> bit & 1 == 1 { *logit } else { f32::NEG_INFINITY };
            }
        }
        if let Some(hook) = &sampling.hook {
            hook.apply(answer, &mut hooked)?;
        }
        let token = self.choose(&hooked, sampling, prompt, answer);
        self.hooked = hooked;
        token.ok_or(NoToken::AllMasked)
    }

    /// The random number generator's state, with which a device draws the token at `position`.
    /// Returns `None` if the host must sample, because `sampling` has a hook or a penalty, or asks
    /// for top log-probabilities.
    #[doc(hidden)]
    pub fn random_stream_for_device(sampling: &Sampling, position: usize) -> Option<u64> {
        let needs_host =
            sampling.hook.is_some() || Penalties::are_set(sampling) || sampling.top_logprobs > 0;
        (!needs_host).then(|| random_stream(sampling, position).0)
    }

    /// Makes a [`Token`] from a device's draw. `log_weight` is the logit of `id` minus the highest
    /// logit, and `total` is the sum of all tokens' probabilities divided by the highest
    /// probability.
    ///
    /// # Errors
    ///
    /// If `total` is zero, which means that no token can be chosen.
    #[doc(hidden)]
    pub fn drawn_on_device(id: TokenId, log_weight: f32, total: f64) -> Result<Token, NoToken> {
        let token = (total > 0.0).then(|| Token::new(id, log_weight - total.ln() as f32));
        token.ok_or(NoToken::BadLogits)
    }

    /// The token `id` with its log-probability under `logits`, and with the `top_logprobs` likeliest
    /// tokens. The result is what a draw that chose `id` would give.
    ///
    /// # Errors
    ///
    /// If every logit is NaN or -∞, or there is none for `id`.
    pub fn score(&mut self, logits: &[f32], id: TokenId, top: u32) -> Result<Token, NoToken> {
        let found = logits::peak(logits).filter(|_| (id as usize) < logits.len());
        Ok(self.token(logits, found.ok_or(NoToken::BadLogits)?.1, id, top))
    }

    fn choose(
        &mut self,
        logits: &[f32],
        sampling: &Sampling,
        prompt: &[TokenId],
        answer: &[TokenId],
    ) -> Option<Token> {
        let (best, peak) = logits::peak(logits)?;
        if peak == f32::INFINITY {
            let finite = logits.iter().map(|logit| logit.clamp(f32::NEG_INFINITY, f32::MAX));
            return self.choose(&finite.collect::<Vec<_>>(), sampling, prompt, answer);
        }

        let (scores, (best, best_score)) = if Penalties::are_set(sampling) {
            let scores = self.penalties.apply(logits, sampling, prompt, answer);
            (scores, logits::peak(scores).unwrap_or((best, peak)))
        } else {
            (logits, (best, peak))
        };
        let id = if sampling.temperature > 0.0 {
            let rng = random_stream(sampling, prompt.len() + answer.len());
            self.draw.among(scores, best_score, sampling, rng).unwrap_or(best)
        } else {
            best
        };

        Some(self.token(logits, peak, id, sampling.top_logprobs))
    }

    fn token(&mut self, logits: &[f32], peak: f32, id: TokenId, top_logprobs: u32) -> Token {
        let log_total = Softmax::new(peak, 1.0).total(logits).ln() as f32;
        let logprob = |id: TokenId| (logits[id as usize] - peak) - log_total;
        let mut token = Token::new(id, logprob(id));
        let top = self.likeliest.find(logits, top_logprobs as usize);
        token.top = top.map(|id| (id, logprob(id))).collect();
        token
    }
}

/// Scratch memory for applying the repetition, presence and frequency penalties.
#[derive(Debug, Default)]
struct Penalties {
    scores: Vec<f32>,
    /// How often each id is in the answer. All zero between calls.
    counts: Vec<u32>,
}

impl Penalties {
    fn are_set(sampling: &Sampling) -> bool {
        sampling.repetition_penalty != 1.0
            || sampling.presence_penalty != 0.0
            || sampling.frequency_penalty != 0.0
    }

    fn apply(
        &mut self,
        logits: &[f32],
        sampling: &Sampling,
        prompt: &[TokenId],
        answer: &[TokenId],
    ) -> &[f32] {
        // Penalties skip logits that aren't finite, and keep the others finite. So no penalty,
        // however large, rules a token out or brings a masked one back.
        let open = |&id: &TokenId| Some(id as usize).filter(|&id| is_finite_at(logits, id));
        let finite = |score: f64| (score as f32).clamp(f32::MIN, f32::MAX);
        logits.clone_into(&mut self.scores);

        let repetition = f64::from(sampling.repetition_penalty);
        if repetition != 1.0 {
            for id in prompt.iter().chain(answer).filter_map(open) {
                let logit = f64::from(logits[id]);
                self.scores[id] =
                    finite(if logit > 0.0 { logit / repetition } else { logit * repetition });
            }
        }

        self.counts.resize(logits.len(), 0);
        answer.iter().filter_map(open).for_each(|id| self.counts[id] += 1);
        for id in answer.iter().filter_map(open) {
            let count = std::mem::take(&mut self.counts[id]);
            if count > 0 {
                let penalty = f64::from(sampling.presence_penalty)
                    + f64::from(sampling.frequency_penalty) * f64::from(count);
                self.scores[id] = finite(f64::from(self.scores[id]) - penalty);
            }
        }
        &self.scores
    }
}

fn is_finite_at(logits: &[f32], id: usize) -> bool {
    logits.get(id).is_some_and(|logit| logit.is_finite())
}
