//! Seeded random weights, scaled so that a mistake anywhere in the model shows in its logits.
//!
//! With the usual initialisation attention is almost uniform, and the wrong keys do as well as the
//! right ones. A norm's gains take either sign, or a tied head would only ever repeat its input.

use crate::config::Decoder;
use crate::manifest::{Role, Weight};

/// The standard deviation of attention scores.
const SCORES: f32 = 2.5;

/// The standard deviation of logits.
const LOGITS: f32 = 2.0;

/// Fills `bytes` with uniform numbers in bf16, which depend only on `seed` and the weight.
pub(super) fn fill(bytes: &mut [u8], weight: &Weight, decoder: &Decoder, seed: u64) {
    let step = deviation(weight, decoder) * 3_f32.sqrt() / f32::from(i16::MAX);
    let start = weight.name.bytes().fold(mix(seed), |start, byte| mix(start ^ u64::from(byte)));
    let four = |index: usize| {
        let bits = mix(start.wrapping_add(index as u64));
        let bf16 = |shift: u32| {
            let number = f32::from((bits >> shift) as i16) * step;
            u64::from(number.to_bits() >> 16) << shift
        };
        (bf16(0) | bf16(16) | bf16(32) | bf16(48)).to_le_bytes()
    };
    let (groups, rest) = bytes.as_chunks_mut();
    rest.copy_from_slice(&four(groups.len())[..rest.len()]);
    for (index, group) in groups.iter_mut().enumerate() {
        *group = four(index);
    }
}

fn deviation(weight: &Weight, Decoder { shape, scales, .. }: &Decoder) -> f32 {
    // A matrix of this deviation keeps the size of what passes through it.
    let neutral = (weight.columns() as f32).sqrt().recip();
    let table = LOGITS / scales.logits / (shape.width as f32).sqrt();
    match weight.role {
        Role::Vocabulary => table,
        Role::Gains => 1.0,
        Role::Bias => 0.25,
        Role::Scores => {
            neutral * (SCORES / scales.attention / (shape.heads.size as f32).sqrt()).sqrt()
        }
        Role::Inner | Role::Router => neutral,
        // Each block adds about as much to the residual stream as the embedding did.
        Role::Output => neutral * table * scales.embedding / scales.residual,
    }
}

/// SplitMix64's output for `counter`.
pub(super) fn mix(counter: u64) -> u64 {
    let mut bits = counter.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}
