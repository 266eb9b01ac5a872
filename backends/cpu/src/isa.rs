//! The instruction sets that there are kernels for, and which of them this processor has.

use std::str::FromStr;

/// An instruction set that has kernels. Each set always gives the same answer, but two sets may
/// differ in their rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[non_exhaustive]
pub enum Isa {
    /// AVX-512 with bf16 dot products. Operands are rounded to bf16.
    #[strum(to_string = "AVX-512 BF16")]
    Avx512Bf16,
    /// AVX-512 without bf16 dot products. Operands stay in f32.
    #[strum(to_string = "AVX-512")]
    Avx512,
    /// AVX2 with FMA. Operands stay in f32.
    #[strum(to_string = "AVX2")]
    Avx2,
    /// Plain Rust, which the compiler vectorises for any processor. Operands stay in f32.
    #[strum(to_string = "portable")]
    Portable,
}

impl Isa {
    /// The sets that this processor can run, the fastest first. The last is [`Isa::Portable`].
    pub fn available() -> Vec<Self> {
        let mut all = [Self::Avx512Bf16, Self::Avx512, Self::Avx2, Self::Portable];
        // On Intel, the bf16 dot product does less in a cycle than f32 multiply-adds do, so plain
        // AVX-512 comes first.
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

/// The error from parsing a name that is not an [`Isa`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an instruction set is avx512-bf16, avx512, avx2 or portable")]
#[non_exhaustive]
pub struct UnknownIsa;

impl FromStr for Isa {
    type Err = UnknownIsa;

    fn from_str(name: &str) -> Result<Self, UnknownIsa> {
        match name {
            "avx512-bf16" => Ok(Self::Avx512Bf16),
            "avx512" => Ok(Self::Avx512),
            "avx2" => Ok(Self::Avx2),
            "portable" => Ok(Self::Portable),
            _ => Err(UnknownIsa),
        }
    }
}
