//! Seeded random weights, scaled so that a mistake anywhere in the model shows in its logits.
//!
//! With the usual initialisation attention is almost uniform, so attending to the wrong keys would
//! go unnoticed. A norm's gains are both positive and negative, because otherwise a model whose
//! head is its embedding table would always predict its input token again.

use laneway_core::SplitMix;

use crate::manifest::{Conversion, Role, Weight};
use crate::spec::ModelSpec;

/// The intended standard deviation of attention scores.
const SCORES: f32 = 2.5;

/// The intended standard deviation of logits.
const LOGITS: f32 = 2.0;

/// The mean logarithm of a delta net's rates of decay. Its heads then remember from ten to several
/// hundred positions, so that a wrong state still shows many tokens later.
const LOG_DECAY: f32 = -4.0;

/// Generates the random values of one tensor, in bf16 and uniformly distributed around a mean. The
/// same seed and tensor always give the same values, and any range of them can be made by itself.
pub(super) struct Numbers {
    start: u64,
    step: f32,
    mean: f32,
}

impl Numbers {
    pub(super) fn new(weight: &Weight, spec: &ModelSpec, seed: u64) -> Self {
        let start = weight
            .name
            .bytes()
            .fold(SplitMix::at(seed), |start, byte| SplitMix::at(start ^ u64::from(byte)));
        let mean = match weight.role {
            Role::LogDecay => LOG_DECAY,
            _ if weight.conversions.contains(&Conversion::AddOne) => -1.0,
            _ => 0.0,
        };
        Self { start, step: deviation(weight, spec) * 3_f32.sqrt() / f32::from(i16::MAX), mean }
    }

    /// Fills `bytes` with the weight's bytes from offset `at` on.
    pub(super) fn fill(&self, bytes: &mut [u8], at: u64) {
        let (head, bytes) = bytes.split_at_mut(bytes.len().min(at.wrapping_neg() as usize % 8));
        head.copy_from_slice(&self.four(at / 8)[at as usize % 8..][..head.len()]);
        let (first, (groups, rest)) = (at.div_ceil(8), bytes.as_chunks_mut());
        rest.copy_from_slice(&self.four(first + groups.len() as u64)[..rest.len()]);
        for (index, group) in (first..).zip(groups) {
            *group = self.four(index);
        }
    }

    /// The bytes of the tensor's four bf16 values from value number `4 * index` on.
    fn four(&self, index: u64) -> [u8; 8] {
        let bits = SplitMix::at(self.start.wrapping_add(index));
        let bf16 = |shift: u32| {
            let number = f32::from((bits >> shift) as i16) * self.step + self.mean;
            u64::from(number.to_bits() >> 16) << shift
        };
        (bf16(0) | bf16(16) | bf16(32) | bf16(48)).to_le_bytes()
    }
}

/// The standard deviation of `weight`'s numbers.
fn deviation(weight: &Weight, spec: &ModelSpec) -> f32 {
    let (scales, attention) = (spec.scales, spec.attention());
    // With this standard deviation, a matrix's outputs are about as large as its inputs.
    let neutral = (weight.columns() as f32).sqrt().recip();
    let table = LOGITS / scales.logits / (spec.width as f32).sqrt();
    match weight.role {
        Role::Vocabulary => table,
        Role::Gains | Role::LogDecay | Role::Lookup => 1.0,
        // Mixing halves each stream and takes their mean. These gains make up for both.
        Role::StreamGains => 2.0 * (spec.streams.map_or(1, |it| it.count) as f32).sqrt(),
        Role::Bias => 0.25,
        Role::Scores => {
            neutral * (SCORES / attention.scale / (attention.heads.size as f32).sqrt()).sqrt()
        }
        Role::Inner | Role::Router => neutral,
        // Each block adds about as much to the hidden states as the embedding did.
        Role::Output => neutral * table * scales.embedding / scales.residual,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_part_of_a_weight_has_the_numbers_that_the_whole_has_there() {
        let (numbers, mut whole) = (Numbers { start: 7, step: 0.01, mean: 0.0 }, [0; 40]);
        numbers.fill(&mut whole, 0);
        for (at, len) in (0..20).flat_map(|at| (0..20).map(move |len| (at, len))) {
            let mut part = vec![0; len];
            numbers.fill(&mut part, at as u64);
            assert_eq!(part, whole[at..][..len]);
        }
    }
}
