//! The SplitMix64 random number generator, which sampling and random weights share.

/// A SplitMix64 random stream. The field is its state, which starts as the seed.
///
/// Sampled answers and random weights depend on its exact bits, and the GPU's sampler computes the
/// same numbers.
#[derive(Clone, Copy, Debug)]
pub struct SplitMix(pub u64);

impl SplitMix {
    const STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;

    /// The number at `index` of the random stream whose seed is zero, without drawing those before
    /// it.
    #[inline]
    pub fn at(index: u64) -> u64 {
        Self(index.wrapping_mul(Self::STRIDE)).bits()
    }

    /// The next 64 bits.
    #[inline]
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(Self::STRIDE);
        let bits = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }

    /// The next number in [0, 1).
    #[inline]
    pub fn fraction(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1_u64 << 53) as f64
    }
}
