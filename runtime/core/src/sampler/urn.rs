//! Drawing a token at random from those that the filters keep.
//!
//! The GPU source `candidates.cuh` repeats [`SplitMix::fraction`] and [`Lottery::among`] to the
//! bit.

use super::logits::{self, BLOCK, Likeliest, Softmax};
use crate::{Sampling, SplitMix, TokenId};

/// Scratch memory for drawing a token.
#[derive(Debug, Default)]
pub(super) struct Lottery {
    likeliest: Likeliest,
    top_scores: Vec<f32>,
    urn: Urn,
}

impl Lottery {
    /// Draws a token. `peak` is the highest of the `scores`.
    pub(super) fn among(
        &mut self,
        scores: &[f32],
        peak: f32,
        sampling: &Sampling,
        rng: SplitMix,
    ) -> Option<TokenId> {
        let Some(top_k) = sampling.top_k.filter(|&count| (count as usize) < scores.len()) else {
            return self.urn.draw(scores, peak, sampling, rng).map(|id| id as TokenId);
        };
        let mut top = self.likeliest.find(scores, top_k as usize);
        self.top_scores.clear();
        self.top_scores.extend(top.clone().map(|id| scores[id as usize]));
        top.nth(self.urn.draw(&self.top_scores, peak, sampling, rng)?)
    }
}

/// The weights (unnormalised probabilities) of the tokens, with zero for those that are ruled out.
#[derive(Debug, Default)]
struct Urn {
    weights: Vec<f32>,
    /// The sum of each [`BLOCK`] of the tokens' weights.
    blocks: Vec<f64>,
}

impl Urn {
    /// Draws an index of `scores` under the temperature, `top_p` and `min_p`.
    ///
    /// `top_p` is applied by rejection, with no sorting. A drawn token is accepted if the likelier
    /// tokens together weigh less than `top_p` of the total. Otherwise that token and all less
    /// likely ones are ruled out, and the draw is repeated.
    fn draw(
        &mut self,
        scores: &[f32],
        peak: f32,
        sampling: &Sampling,
        mut rng: SplitMix,
    ) -> Option<usize> {
        let softmax = Softmax::new(peak, sampling.temperature);
        self.weights.clear();
        self.weights.extend(scores.iter().map(|&score| softmax.weight(score)));
        // `min_p` applies after `top_p`, so the tokens that it drops still count towards `top_p`'s
        // total.
        let mut total = self.weigh();
        let allowed = f64::from(sampling.top_p) * total;
        if sampling.min_p > 0.0 {
            for weight in &mut self.weights {
                *weight = if *weight >= sampling.min_p { *weight } else { 0.0 };
            }
            total = self.weigh();
        }
        loop {
            let index = self.at(rng.fraction() * total)?;
            if total <= allowed {
                return Some(index);
            }
            self.keep_likelier(scores, index);
            total = self.weigh();
            if total < allowed {
                return Some(index);
            }
        }
    }

    /// Recomputes the sum of each `BLOCK` of the tokens' weights, and returns the total weight.
    fn weigh(&mut self) -> f64 {
        self.blocks.clear();
        self.blocks.extend(self.weights.chunks(BLOCK).map(logits::sum));
        self.blocks.iter().sum()
    }

    /// The token whose interval contains `point`, when the weights are laid end to end.
    fn at(&self, point: f64) -> Option<usize> {
        let (block, rest) = locate(self.blocks.iter().copied(), point)?;
        let weights = self.weights.chunks(BLOCK).nth(block)?.iter();
        let (index, _) = locate(weights.map(|&weight| weight.into()), rest)?;
        Some(block * BLOCK + index)
    }

    /// Leaves only the tokens that are likelier than the one at `index`.
    fn keep_likelier(&mut self, scores: &[f32], index: usize) {
        let (bar, (before, after)) = (scores[index], self.weights.split_at_mut(index));
        for (weight, &score) in before.iter_mut().zip(scores) {
            *weight = if score >= bar { *weight } else { 0.0 };
        }
        for (weight, &score) in after.iter_mut().zip(&scores[index..]) {
            *weight = if score > bar { *weight } else { 0.0 };
        }
    }
}

/// The index of the weight whose interval contains `point` when `weights` are laid end to end, and
/// the offset of `point` in that interval.
///
/// If rounding leaves `point` past the end, the last weight above zero is chosen.
fn locate(weights: impl Iterator<Item = f64>, mut point: f64) -> Option<(usize, f64)> {
    let mut found = None;
    for (index, weight) in weights.enumerate().filter(|&(_, weight)| weight > 0.0) {
        found = Some((index, point));
        if point < weight {
            break;
        }
        point -= weight;
    }
    found
}
