//! The ways in which a checkpoint stores numbers.

use crate::Bytes;

/// Defines [`Dtype`] from a table of each dtype's name, and the numbers and bytes in its block.
macro_rules! dtypes {
    ($($(#[$doc:meta])* $dtype:ident { name: $name:tt, block: $block:tt, size: $size:tt })*) => {
        /// How a checkpoint stores numbers: one by one, or in one of ggml's quantised blocks.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
        #[display("{}", self.name())]
        #[non_exhaustive]
        pub enum Dtype {
            $($(#[$doc])* $dtype,)*
        }

        impl Dtype {
            /// Every dtype.
            pub const ALL: &[Self] = &[$(Self::$dtype),*];

            #[inline]
            fn facts(self) -> (&'static str, usize, usize) {
                match self {
                    $(Self::$dtype => ($name, $block, $size),)*
                }
            }
        }
    };
}

dtypes! {
    /// Brain floating point, 16 bits.
    Bf16 { name: "BF16", block: 1, size: 2 }
    /// IEEE half precision.
    F16 { name: "F16", block: 1, size: 2 }
    /// IEEE single precision.
    F32 { name: "F32", block: 1, size: 4 }
    /// 4 bits, with a scale for every 32 numbers.
    Q4_0 { name: "Q4_0", block: 32, size: 18 }
    /// 4 bits, with a scale and an offset for every 32 numbers.
    Q4_1 { name: "Q4_1", block: 32, size: 20 }
    /// 5 bits, with a scale for every 32 numbers.
    Q5_0 { name: "Q5_0", block: 32, size: 22 }
    /// 5 bits, with a scale and an offset for every 32 numbers.
    Q5_1 { name: "Q5_1", block: 32, size: 24 }
    /// 8 bits, with a scale for every 32 numbers.
    Q8_0 { name: "Q8_0", block: 32, size: 34 }
    /// 2 bits, with a quantised scale and offset for every 16 numbers.
    Q2K { name: "Q2_K", block: 256, size: 84 }
    /// 3 bits, with a quantised scale for every 16 numbers.
    Q3K { name: "Q3_K", block: 256, size: 110 }
    /// 4 bits, with a quantised scale and offset for every 32 numbers.
    Q4K { name: "Q4_K", block: 256, size: 144 }
    /// 5 bits, with a quantised scale and offset for every 32 numbers.
    Q5K { name: "Q5_K", block: 256, size: 176 }
    /// 6 bits, with a quantised scale for every 16 numbers.
    Q6K { name: "Q6_K", block: 256, size: 210 }
    /// About 2 bits. Each set of eight magnitudes is an entry in a lookup table of 256.
    Iq2Xxs { name: "IQ2_XXS", block: 256, size: 66 }
    /// About 2 bits. Each set of eight magnitudes is an entry in a lookup table of 512.
    Iq2Xs { name: "IQ2_XS", block: 256, size: 74 }
    /// About 2.5 bits. Each set of eight magnitudes is an entry in a lookup table of 1,024.
    Iq2S { name: "IQ2_S", block: 256, size: 82 }
    /// About 3 bits. Each set of four magnitudes is an entry in a lookup table of 256.
    Iq3Xxs { name: "IQ3_XXS", block: 256, size: 98 }
    /// About 3.5 bits. Each set of four magnitudes is an entry in a lookup table of 512.
    Iq3S { name: "IQ3_S", block: 256, size: 110 }
    /// 4 bits, which pick one of 16 unevenly spaced levels, with a scale for every 32 numbers.
    Iq4Nl { name: "IQ4_NL", block: 32, size: 18 }
    /// 4 bits, which pick one of 16 unevenly spaced levels, with a quantised scale for every 32
    /// numbers.
    Iq4Xs { name: "IQ4_XS", block: 256, size: 136 }
}

impl Dtype {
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

    /// The memory that `numbers` weights take on a device that keeps quantised ones as they are
    /// stored, and all others in bf16.
    pub fn size_in_memory(self, numbers: u64) -> Bytes {
        let kept = if self.is_quantised() { self } else { Self::Bf16 };
        Bytes(numbers.div_ceil(kept.block() as u64).saturating_mul(kept.size() as u64))
    }

    /// Whether several numbers share a scale.
    pub fn is_quantised(self) -> bool {
        self.block() > 1
    }
}
