//! The instruction sets that there are kernels for, and which of them this processor has.

use std::fmt;

/// A set of kernels. Each gives the same answer as itself; two may differ in their rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// AVX-512 with bf16 dot products. Operands are rounded to bf16.
    Avx512Bf16,
    /// AVX-512 without them. Operands stay in f32.
    Avx512,
    /// AVX2 with FMA. Operands stay in f32.
    Avx2,
    /// Plain Rust, which the compiler vectorises for any processor. Operands stay in f32.
    Portable,
}

impl Isa {
    /// Those that this processor can run, the fastest first. The last is [`Isa::Portable`].
    pub fn available() -> Vec<Self> {
        let mut all = [Self::Avx512Bf16, Self::Avx512, Self::Avx2, Self::Portable];
        // Intel's bf16 dot product does less in a cycle than its f32 multiply-adds.
        if is_intel() {
            all.swap(0, 1);
        }
        all.into_iter().filter(|&isa| crate::kernels::Kernels::of(isa).is_some()).collect()
    }
}

fn is_intel() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Genu";
    #[cfg(not(target_arch = "x86_64"))]
    false
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Avx512Bf16 => "AVX-512 BF16",
            Self::Avx512 => "AVX-512",
            Self::Avx2 => "AVX2",
            Self::Portable => "portable",
        })
    }
}
