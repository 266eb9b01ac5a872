//! The ways in which a checkpoint stores numbers.

use std::fmt;

/// How a checkpoint stores numbers: one by one, or in one of ggml's quantised blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dtype {
    /// Brain floating point, 16 bits.
    Bf16,
    /// IEEE half precision.
    F16,
    /// IEEE single precision.
    F32,
    /// 4 bits, with a scale for every 32 numbers.
    Q4_0,
    /// 4 bits, with a scale and an offset for every 32 numbers.
    Q4_1,
    /// 5 bits, with a scale for every 32 numbers.
    Q5_0,
    /// 5 bits, with a scale and an offset for every 32 numbers.
    Q5_1,
    /// 8 bits, with a scale for every 32 numbers.
    Q8_0,
    /// 2 bits, with a quantised scale and offset for every 16 numbers.
    Q2K,
    /// 3 bits, with a quantised scale for every 16 numbers.
    Q3K,
    /// 4 bits, with a quantised scale and offset for every 32 numbers.
    Q4K,
    /// 5 bits, with a quantised scale and offset for every 32 numbers.
    Q5K,
    /// 6 bits, with a quantised scale for every 16 numbers.
    Q6K,
    /// About 2 bits. Each set of eight magnitudes is an entry in a lookup table of 256.
    Iq2Xxs,
    /// About 2 bits. Each set of eight magnitudes is an entry in a lookup table of 512.
    Iq2Xs,
    /// About 2.5 bits. Each set of eight magnitudes is an entry in a lookup table of 1,024.
    Iq2S,
    /// About 3 bits. Each set of four magnitudes is an entry in a lookup table of 256.
    Iq3Xxs,
    /// About 3.5 bits. Each set of four magnitudes is an entry in a lookup table of 512.
    Iq3S,
    /// 4 bits, which pick one of 16 unevenly spaced levels, with a scale for every 32 numbers.
    Iq4Nl,
    /// 4 bits, which pick one of 16 unevenly spaced levels, with a quantised scale for every 32
    /// numbers.
    Iq4Xs,
}

impl Dtype {
    /// Every dtype.
    pub const ALL: &[Self] = &[
        Self::Bf16,
        Self::F16,
        Self::F32,
        Self::Q4_0,
        Self::Q4_1,
        Self::Q5_0,
        Self::Q5_1,
        Self::Q8_0,
        Self::Q2K,
        Self::Q3K,
        Self::Q4K,
        Self::Q5K,
        Self::Q6K,
        Self::Iq2Xxs,
        Self::Iq2Xs,
        Self::Iq2S,
        Self::Iq3Xxs,
        Self::Iq3S,
        Self::Iq4Nl,
        Self::Iq4Xs,
    ];

    /// The dtype's name, as ggml spells it.
    pub fn name(self) -> &'static str {
        self.facts().0
    }

    /// How many numbers one block holds: 1 unless the dtype is quantised. A row of a matrix is made
    /// of whole blocks.
    #[inline]
    pub fn block(self) -> usize {
        self.facts().1
    }

    /// The bytes that one block takes.
    #[inline]
    pub fn size(self) -> usize {
        self.facts().2
    }

    /// The bytes that `numbers` numbers take. It is `None` if they don't fill whole blocks, or if
    /// the size overflows.
    pub fn size_of(self, numbers: u64) -> Option<u64> {
        let block = self.block() as u64;
        (numbers / block).checked_mul(self.size() as u64).filter(|_| numbers.is_multiple_of(block))
    }

    /// Whether several numbers share a scale.
    pub fn is_quantised(self) -> bool {
        self.block() > 1
    }

    #[inline]
    fn facts(self) -> (&'static str, usize, usize) {
        match self {
            Self::Bf16 => ("BF16", 1, 2),
            Self::F16 => ("F16", 1, 2),
            Self::F32 => ("F32", 1, 4),
            Self::Q4_0 => ("Q4_0", 32, 18),
            Self::Q4_1 => ("Q4_1", 32, 20),
            Self::Q5_0 => ("Q5_0", 32, 22),
            Self::Q5_1 => ("Q5_1", 32, 24),
            Self::Q8_0 => ("Q8_0", 32, 34),
            Self::Q2K => ("Q2_K", 256, 84),
            Self::Q3K => ("Q3_K", 256, 110),
            Self::Q4K => ("Q4_K", 256, 144),
            Self::Q5K => ("Q5_K", 256, 176),
            Self::Q6K => ("Q6_K", 256, 210),
            Self::Iq2Xxs => ("IQ2_XXS", 256, 66),
            Self::Iq2Xs => ("IQ2_XS", 256, 74),
            Self::Iq2S => ("IQ2_S", 256, 82),
            Self::Iq3Xxs => ("IQ3_XXS", 256, 98),
            Self::Iq3S => ("IQ3_S", 256, 110),
            Self::Iq4Nl => ("IQ4_NL", 32, 18),
            Self::Iq4Xs => ("IQ4_XS", 256, 136),
        }
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
