//! Draws choices from a string of bytes, so that the same generators can be driven by a seed or by
//! a fuzzer's input.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

/// How many bytes a seed is expanded to. It is enough to generate the largest case.
const SEEDED_BYTES: usize = 1280;

/// A source of choices that consumes bytes. Once they run out, every draw gives the first option,
/// which generators make the simplest.
#[derive(Clone)]
pub(crate) struct Choices<'a>(std::slice::Iter<'a, u8>);

impl<'a> Choices<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes.iter())
    }

    /// A number from 0 to `bound - 1`. It takes as few bytes as can hold that range.
    pub(crate) fn below(&mut self, bound: u32) -> u32 {
        let bytes = (u32::BITS - bound.saturating_sub(1).leading_zeros()).div_ceil(8);
        let bytes = self.0.by_ref().take(bytes as usize);
        bytes.fold(0, |number, &byte| number << 8 | u32::from(byte)) % bound.max(1)
    }

    /// A number from 1 to `most`.
    pub(crate) fn up_to(&mut self, most: u32) -> u32 {
        1 + self.below(most)
    }

    pub(crate) fn one_in(&mut self, times: u32) -> bool {
        self.below(times) == times - 1
    }

    pub(crate) fn maybe<T>(&mut self, one_in: u32, draw: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.one_in(one_in).then(|| draw(self))
    }

    pub(crate) fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.below(N as u32) as usize]
    }
}

pub(crate) fn bytes_of_seed(seed: u64) -> Vec<u8> {
    let key = [seed, 0, 0, 0].map(u64::to_le_bytes);
    bytes_of(&mut TestRng::from_seed(RngAlgorithm::ChaCha, key.as_flattened()))
}

pub(crate) fn bytes_of(rng: &mut TestRng) -> Vec<u8> {
    let mut bytes = vec![0; SEEDED_BYTES];
    rng.fill_bytes(&mut bytes);
    bytes
}
