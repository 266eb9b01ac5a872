//! Drawing a token at random from those that the filters keep.

use laneway_core::{Sampling, TokenId};

use super::logits::{BLOCK, Likeliest, Softmax};

/// How many tokens are ranked at first in search of `top_p`. It is usually enough.
const FIRST_RANKED: usize = 64;

/// The number in [0, 1) at `position` of the SplitMix64 stream that `seed` starts.
pub(super) fn uniform(seed: u64, position: usize) -> f64 {
    const GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;
    let mix = |mut bits: u64| {
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    };
    let start = mix(seed.wrapping_add(GAMMA));
    let bits = mix(start.wrapping_add(GAMMA.wrapping_mul(position as u64)));
    (bits >> 11) as f64 / (1_u64 << 53) as f64
}

/// Room for a draw.
#[derive(Debug, Default)]
pub(super) struct Draw {
    likeliest: Likeliest,
    kept: Vec<TokenId>,
    blocks: Vec<f64>,
}

impl Draw {
    /// The token at `point` of the kept tokens' weights, laid end to end from 0 to 1.
    pub(super) fn among(
        &mut self,
        scores: &[f32],
        softmax: Softmax,
        sampling: &Sampling,
        point: f64,
    ) -> Option<TokenId> {
        let top_k =
            sampling.top_k.map(|count| count as usize).filter(|&count| count < scores.len());
        if top_k.is_none() && sampling.top_p >= 1.0 {
            return self.among_all(scores, softmax, point);
        }
        self.keep(scores, softmax, top_k, sampling.top_p.into());
        let weights = self.kept.iter().map(|&id| f64::from(softmax.weight(scores[id as usize])));
        let (index, _) = locate(weights.clone(), point * weights.sum::<f64>())?;
        Some(self.kept[index])
    }

    /// Needs no ranking: finds the block, and then the token in it.
    fn among_all(&mut self, scores: &[f32], softmax: Softmax, point: f64) -> Option<TokenId> {
        self.blocks.clear();
        self.blocks.extend(scores.chunks(BLOCK).map(|block| softmax.block(block)));
        let blocks = self.blocks.iter().copied();
        let (block, rest) = locate(blocks.clone(), point * blocks.sum::<f64>())?;
        let within = scores.chunks(BLOCK).nth(block)?.iter();
        let (index, _) = locate(within.map(|&score| softmax.weight(score).into()), rest)?;
        Some((block * BLOCK + index) as TokenId)
    }

    /// Lists the tokens that pass `top_k` and then `top_p`, likeliest first.
    fn keep(&mut self, scores: &[f32], softmax: Softmax, top_k: Option<usize>, top_p: f64) {
        // `min_p` comes last, so the tokens that it drops still count towards `top_p`.
        let unfiltered = softmax.without_floor();
        let weight = |id: TokenId| f64::from(unfiltered.weight(scores[id as usize]));
        let mut count = top_k.unwrap_or(FIRST_RANKED);
        let mut total = top_k.is_none().then(|| unfiltered.total(scores));
        loop {
            let ranked = self.likeliest.find(scores, count);
            let total = *total.get_or_insert_with(|| ranked.clone().map(weight).sum());
            let mut missing = top_p * total;
            self.kept.clear();
            self.kept.extend(ranked.take_while(|&id| {
                let wanted = missing > 0.0 && softmax.weight(scores[id as usize]) > 0.0;
                missing -= weight(id);
                wanted
            }));
            if top_k.is_some() || self.kept.len() < count {
                return;
            }
            count *= 16;
        }
    }
}

/// Which of `weights`, laid end to end, holds `target`, and how far into it that is.
///
/// Rounding may leave the target past the end. Then it is the last that weighs anything.
fn locate(weights: impl Iterator<Item = f64>, mut target: f64) -> Option<(usize, f64)> {
    let mut found = None;
    for (index, weight) in weights.enumerate().filter(|&(_, weight)| weight > 0.0) {
        found = Some((index, target));
        if target < weight {
            break;
        }
        target -= weight;
    }
    found
}
