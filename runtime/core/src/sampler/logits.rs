//! Passes over a whole row of logits, written so that the compiler vectorises them.
//!
//! Sums run in a fixed number of SIMD lanes and use no fused operation, so they give the same bits
//! at any vector width. Every comparison is false for NaN, so a NaN logit gets a weight of zero.
//!
//! The GPU source `candidates.cuh` repeats [`peak`] and [`Softmax`] to the bit.

use crate::TokenId;

const LANES: usize = 16;

/// The logits are processed in blocks of this many. A block is summed in f32, and the blocks' sums
/// are added in f64.
pub(super) const BLOCK: usize = 256;

/// The id and value of the highest logit, with the lowest id among equals. `None` if all are NaN or
/// -∞.
pub(super) fn peak(logits: &[f32]) -> Option<(TokenId, f32)> {
    let (mut start, mut peak) = (None, f32::NEG_INFINITY);
    for (index, block) in logits.chunks(BLOCK).enumerate() {
        let highest = highest(block);
        if highest > peak {
            (start, peak) = (Some(index * BLOCK), highest);
        }
    }
    let id = (start?..logits.len()).find(|&id| logits[id] == peak)?;
    Some((id as TokenId, peak))
}

fn highest(block: &[f32]) -> f32 {
    let higher = |best: f32, logit: f32| if logit > best { logit } else { best };
    fold(block, f32::NEG_INFINITY, higher).into_iter().fold(f32::NEG_INFINITY, higher)
}

#[inline(always)]
fn fold(block: &[f32], start: f32, step: impl Fn(f32, f32) -> f32) -> [f32; LANES] {
    let mut lanes = [start; LANES];
    let (groups, rest) = block.as_chunks::<LANES>();
    for group in groups {
        for lane in 0..LANES {
            lanes[lane] = step(lanes[lane], group[lane]);
        }
    }
    for (lane, &logit) in lanes.iter_mut().zip(rest) {
        *lane = step(*lane, logit);
    }
    lanes
}

/// The sum of at most [`BLOCK`] weights.
pub(super) fn sum(weights: &[f32]) -> f64 {
    fold(weights, 0.0, |sum, weight| sum + weight).into_iter().sum::<f32>().into()
}

/// Turns logits into weights: probabilities relative to the likeliest token's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Softmax {
    peak: f32,
    /// The factor that turns a logit's distance below the peak into the base-2 logarithm of its
    /// weight.
    scale: f32,
}

impl Softmax {
    /// A weight below 2 to this power counts as zero, to stay clear of subnormal numbers.
    const LOWEST: f32 = -125.0;

    pub(super) fn new(peak: f32, temperature: f32) -> Self {
        Self { peak, scale: (std::f32::consts::LOG2_E / temperature).min(f32::MAX) }
    }

    #[inline(always)]
    pub(super) fn weight(self, logit: f32) -> f32 {
        let power = (logit - self.peak) * self.scale;
        let weight = exp2(power);
        if power >= Self::LOWEST { weight } else { 0.0 }
    }

    /// The sum of the weights (unnormalised probabilities) of all the `logits`.
    pub(super) fn total(self, logits: &[f32]) -> f64 {
        let mut weights = [0.0; BLOCK];
        let weigh = |block: &[f32]| {
            weights.iter_mut().zip(block).for_each(|(weight, &logit)| *weight = self.weight(logit));
            sum(&weights[..block.len()])
        };
        logits.chunks(BLOCK).map(weigh).sum()
    }
}

/// 2 to a `power` from -125 to 0, within four parts in a million. Exact at whole numbers.
#[inline(always)]
fn exp2(power: f32) -> f32 {
    // Adding this rounds to a whole number, and leaves that number in the sum's low bits.
    const ROUND: f32 = 1.5 * (1 << 23) as f32;
    // The Taylor series of 2^x: ln(2)^n / n!.
    const SERIES: [f32; 5] =
        [std::f32::consts::LN_2, 0.240_226_5, 0.055_504_11, 0.009_618_129, 0.001_333_355_8];
    let rounded = power + ROUND;
    let x = power - (rounded - ROUND);
    let [a, b, c, d, e] = SERIES;
    let fraction = 1.0 + x * (a + x * (b + x * (c + x * (d + x * e))));
    f32::from_bits(fraction.to_bits().wrapping_add(rounded.to_bits() << 23))
}

/// Scratch memory for finding the likeliest tokens without sorting them all.
#[derive(Debug, Default)]
pub(super) struct Likeliest {
    /// Each key has a token's [`rank`] in its high half and the token's id in its low half, so that
    /// the likeliest token sorts first.
    keys: Vec<u64>,
}

impl Likeliest {
    /// The ids of the `count` highest logits, likeliest first, leaving out NaN and -∞.
    pub(super) fn find(
        &mut self,
        logits: &[f32],
        count: usize,
    ) -> impl Iterator<Item = TokenId> + Clone + use<'_> {
        self.keys.clear();
        let mut bar = f32::NEG_INFINITY;
        let blocks = logits.chunks(LANES).zip((0..).step_by(LANES)).take_while(|_| count > 0);
        for (block, start) in blocks {
            if block.iter().fold(false, |any, &logit| any | (logit > bar)) {
                let above = block.iter().zip(start..).filter(|&(&logit, _)| logit > bar);
                self.keys.extend(above.map(|(&logit, id)| u64::from(rank(logit)) << 32 | id));
            }
            if self.keys.len() / 2 > count {
                bar = logits[*self.keys.select_nth_unstable(count - 1).1 as TokenId as usize];
                self.keys.truncate(count);
            }
        }
        self.keys.sort_unstable();
        self.keys.iter().take(count).map(|&key| key as TokenId)
    }
}

/// An integer that falls as `logit` rises. +0 and -0 get the same rank.
fn rank(logit: f32) -> u32 {
    let bits = (logit + 0.0).to_bits();
    if logit < 0.0 { bits } else { i32::MAX as u32 - bits }
}
