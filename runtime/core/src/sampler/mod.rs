//! Choosing a token from a row of logits.

mod draw;
mod logits;
mod urn;

use std::borrow::Cow;

pub use self::draw::{Draw, Drawn};
use self::logits::{Likeliest, Softmax};
use self::urn::Lottery;
use crate::{Failure, NoToken, Piece, Sampled, Sampling, SplitMix, Token, TokenId};

/// Chooses tokens as a request's [`Sampling`] asks, for any back end.
///
/// A sampler holds only scratch memory. A choice depends on the arguments of
/// [`sample`](Self::sample) and nothing else, so one sampler serves any number of requests, and
/// preemption doesn't change a request's tokens.
///
/// ```
/// use laneway_core::{Sampler, Sampling};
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
    /// A copy of the logits, for the penalties to change.
    scores: Vec<f32>,
    likeliest: Likeliest,
    lottery: Lottery,
}

impl Sampler {
    /// Chooses the next token of `piece`'s request, from the logits of its last row.
    pub fn sample_piece(&mut self, piece: &Piece, logits: &[f32]) -> Sampled {
        self.sample_row(piece, 0, logits)
    }

    /// Chooses a token from the logits of one of `piece`'s sampled rows. Row 0 is the last row
    /// before the piece's guesses, and row `n` is that of its `n`th guess.
    ///
    /// The random stream, the constraint and the penalties all treat the first `row` guesses as
    /// part of the answer. So if those guesses are right, the token is the one that plain decoding
    /// gives.
    pub fn sample_row(&mut self, piece: &Piece, row: usize, logits: &[f32]) -> Sampled {
        let draw = Draw::for_row(piece, row, logits.len());
        draw.and_then(|draw| self.draw(logits, &draw)).map_err(Failure::NoToken)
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
        self.draw(logits, &Draw::new(sampling, prompt, answer, logits.len()))
    }

    /// Carries out a `draw` that was made beforehand, for as many tokens as there are `logits`.
    ///
    /// # Errors
    ///
    /// If no token can be chosen.
    pub fn draw(&mut self, logits: &[f32], draw: &Draw) -> Drawn {
        if draw.sampling.hook.is_none() && draw.allowed.is_none() {
            return self.choose(logits, draw).ok_or(NoToken::BadLogits);
        }
        // Check the model's own logits first, so that a hook that forces a token can't hide a model
        // that gives only NaN.
        logits::peak(logits).ok_or(NoToken::BadLogits)?;
        let mut hooked = std::mem::take(&mut self.hooked);
        logits.clone_into(&mut hooked);
        for (logits, word) in hooked.chunks_mut(32).zip(draw.allowed.iter().flatten()) {
            for (bit, logit) in logits.iter_mut().enumerate() {
                *logit = if word >> bit & 1 == 1 { *logit } else { f32::NEG_INFINITY };
            }
        }
        if let Some(hook) = &draw.sampling.hook {
            hook.apply(&draw.answer, &mut hooked)?;
        }
        let token = self.choose(&hooked, draw);
        self.hooked = hooked;
        token.ok_or(NoToken::AllMasked)
    }

    /// The token `id` with its log-probability under `logits`, and with the `top_logprobs`
    /// likeliest tokens. The result is what a draw that chose `id` would give.
    ///
    /// # Errors
    ///
    /// If every logit is NaN or -∞, or there is none for `id`.
    pub fn score(&mut self, logits: &[f32], id: TokenId, top_logprobs: u32) -> Drawn {
        self.draw(logits, &Draw::for_score(id, top_logprobs))
    }

    fn choose(&mut self, logits: &[f32], draw: &Draw) -> Option<Token> {
        let (logits, best, peak) = below_infinity(logits)?;
        if let Some(id) = draw.scored {
            logits.get(id as usize)?;
            return Some(self.token(&logits, peak, id, draw.sampling.top_logprobs));
        }
        let (scores, (best, best_score)) = if draw.penalised.is_empty() {
            (&*logits, (best, peak))
        } else {
            (*logits).clone_into(&mut self.scores);
            penalise(&mut self.scores, draw);
            (&*self.scores, logits::peak(&self.scores)?)
        };
        let id = if draw.sampling.temperature > 0.0 {
            let rng = SplitMix(draw.rng_state);
            self.lottery.among(scores, best_score, &draw.sampling, rng).unwrap_or(best)
        } else {
            best
        };
        Some(self.token(&logits, peak, id, draw.sampling.top_logprobs))
    }

    fn token(&mut self, logits: &[f32], peak: f32, id: TokenId, top_logprobs: u32) -> Token {
        let log_total = Softmax::new(peak, 1.0).total(logits).ln() as f32;
        // A scored token may have a logit of NaN, which gives it no chance.
        let logprob = |id: TokenId| (logits[id as usize] - peak).max(f32::NEG_INFINITY) - log_total;
        let top = self.likeliest.find(logits, top_logprobs as usize);
        Token { top: top.map(|id| (id, logprob(id))).collect(), ..Token::new(id, logprob(id)) }
    }
}

/// The logits with +∞ lowered to the largest finite number, and the id and value of the highest.
/// `None` if all are NaN or -∞.
fn below_infinity(logits: &[f32]) -> Option<(Cow<'_, [f32]>, TokenId, f32)> {
    let (id, peak) = logits::peak(logits)?;
    if peak < f32::INFINITY {
        return Some((logits.into(), id, peak));
    }
    let finite: Vec<_> = logits.iter().map(|it| it.clamp(f32::NEG_INFINITY, f32::MAX)).collect();
    logits::peak(&finite).map(|(id, peak)| (finite.into(), id, peak))
}

/// Applies the repetition, presence and frequency penalties. The GPU kernel `sampling.cu` repeats
/// this to the bit.
///
/// Penalties skip logits that aren't finite, and keep the others finite. So no penalty, however
/// large, rules a token out or brings a masked one back.
fn penalise(scores: &mut [f32], Draw { sampling, penalised, .. }: &Draw) {
    let finite = |score: f64| (score as f32).clamp(f32::MIN, f32::MAX);
    let repetition = f64::from(sampling.repetition_penalty);
    for &(id, count) in penalised {
        let Some(score) = scores.get_mut(id as usize).filter(|it| it.is_finite()) else { continue };
        let logit = f64::from(*score);
        *score = finite(if logit > 0.0 { logit / repetition } else { logit * repetition });
        if count > 0 {
            let penalty = f64::from(sampling.presence_penalty)
                + f64::from(sampling.frequency_penalty) * f64::from(count);
            *score = finite(f64::from(*score) - penalty);
        }
    }
}
