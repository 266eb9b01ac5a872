//! The quantised product's vector operations in AVX2 and AVX-512.

#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "each method is a few intrinsics, whose needs are exactly `Integers`' contract"
)]

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use super::Integers;
use crate::kernels::x86::{Avx2, Avx512};

/// Evaluates an expression for each of the two AVX2 registers of a vector. It is a macro because a
/// closure would be compiled without the instruction set.
macro_rules! both {
    (|$i:ident| $register:expr) => {
        [
            {
                let $i = 0;
                $register
            },
            {
                let $i = 1;
                $register
            },
        ]
    };
}

impl Integers for Avx2 {
    type Pairs = [__m256i; 2];
    type Totals = [__m256i; 2];
    const TALLEST: usize = 5;

    #[inline(always)]
    unsafe fn splat_pair(pair: [i16; 2]) -> Self::Pairs {
        [_mm256_set1_epi32(transmute::<[i16; 2], i32>(pair)); 2]
    }

    #[inline(always)]
    unsafe fn and(a: Self::Pairs, b: Self::Pairs) -> Self::Pairs {
        both!(|i| _mm256_and_si256(a[i], b[i]))
    }

    #[inline(always)]
    unsafe fn or(a: Self::Pairs, b: Self::Pairs) -> Self::Pairs {
        both!(|i| _mm256_or_si256(a[i], b[i]))
    }

    #[inline(always)]
    unsafe fn left(pairs: Self::Pairs, bits: usize) -> Self::Pairs {
        both!(|i| _mm256_sll_epi16(pairs[i], _mm_cvtsi32_si128(bits as i32)))
    }

    #[inline(always)]
    unsafe fn right(pairs: Self::Pairs, bits: usize) -> Self::Pairs {
        both!(|i| _mm256_srl_epi16(pairs[i], _mm_cvtsi32_si128(bits as i32)))
    }

    #[inline(always)]
    unsafe fn look_up(table: &[u8; 16], pairs: Self::Pairs) -> Self::Pairs {
        let table = _mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast()));
        both!(|i| _mm256_shuffle_epi8(table, pairs[i]))
    }

    #[inline(always)]
    unsafe fn add_pairs(totals: Self::Totals, a: Self::Pairs, b: Self::Pairs) -> Self::Totals {
        both!(|i| _mm256_add_epi32(totals[i], _mm256_madd_epi16(a[i], b[i])))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn add_in_order(totals: Self::Totals, a: Self::Pairs, b: Self::Pairs) -> Self::Totals {
        let [mut low, mut high] = Self::add_pairs(totals, a, b);
        asm!(
            "/* {} {} */",
            inout(ymm_reg) low,
            inout(ymm_reg) high,
            options(nomem, nostack, preserves_flags),
        );
        [low, high]
    }

    #[inline(always)]
    unsafe fn widen_totals(totals: Self::Totals) -> Self::Vector {
        both!(|i| _mm256_cvtepi32_ps(totals[i]))
    }

    #[inline(always)]
    unsafe fn widen_halves(from: *const u8) -> Self::Vector {
        both!(|i| _mm256_cvtph_ps(_mm_loadu_si128(from.add(16 * i).cast())))
    }

    #[inline(always)]
    unsafe fn widen_bytes(from: *const u8) -> Self::Vector {
        Self::widen_totals(both!(|i| _mm256_cvtepi8_epi32(_mm_loadu_si64(from.add(8 * i)))))
    }

    #[inline(always)]
    unsafe fn times(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        both!(|i| _mm256_mul_ps(a[i], b[i]))
    }
}

impl<const BF16: bool, const VNNI: bool> Integers for Avx512<BF16, VNNI> {
    type Pairs = __m512i;
    type Totals = __m512i;
    const TWO_PANELS: bool = true;

    #[inline(always)]
    unsafe fn splat_pair(pair: [i16; 2]) -> Self::Pairs {
        _mm512_set1_epi32(transmute::<[i16; 2], i32>(pair))
    }

    #[inline(always)]
    unsafe fn and(a: Self::Pairs, b: Self::Pairs) -> Self::Pairs {
        _mm512_and_si512(a, b)
    }

    #[inline(always)]
    unsafe fn or(a: Self::Pairs, b: Self::Pairs) -> Self::Pairs {
        _mm512_or_si512(a, b)
    }

    #[inline(always)]
    unsafe fn left(pairs: Self::Pairs, bits: usize) -> Self::Pairs {
        _mm512_sll_epi16(pairs, _mm_cvtsi32_si128(bits as i32))
    }

    #[inline(always)]
    unsafe fn right(pairs: Self::Pairs, bits: usize) -> Self::Pairs {
        _mm512_srl_epi16(pairs, _mm_cvtsi32_si128(bits as i32))
    }

    #[inline(always)]
    unsafe fn look_up(table: &[u8; 16], pairs: Self::Pairs) -> Self::Pairs {
        _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(table.as_ptr().cast())), pairs)
    }

    #[inline(always)]
    unsafe fn add_pairs(totals: Self::Totals, a: Self::Pairs, b: Self::Pairs) -> Self::Totals {
        _mm512_add_epi32(totals, _mm512_madd_epi16(a, b))
    }

    #[inline(always)]
    unsafe fn add_in_order(totals: Self::Totals, a: Self::Pairs, b: Self::Pairs) -> Self::Totals {
        if VNNI { dot_pairs(totals, a, b) } else { Self::add_pairs(totals, a, b) }
    }

    #[inline(always)]
    unsafe fn widen_totals(totals: Self::Totals) -> Self::Vector {
        _mm512_cvtepi32_ps(totals)
    }

    #[inline(always)]
    unsafe fn widen_halves(from: *const u8) -> Self::Vector {
        _mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))
    }

    #[inline(always)]
    unsafe fn widen_bytes(from: *const u8) -> Self::Vector {
        _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast())))
    }

    #[inline(always)]
    unsafe fn times(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        _mm512_mul_ps(a, b)
    }

    #[inline(always)]
    unsafe fn times_plus(a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector {
        _mm512_fmadd_ps(a, b, c)
    }
}

/// `_mm512_dpwssd_epi32` as assembly, because the compiler would split the intrinsic into a
/// multiplication and an addition.
#[inline]
#[target_feature(enable = "avx512vnni")]
unsafe fn dot_pairs(mut totals: __m512i, a: __m512i, b: __m512i) -> __m512i {
    asm!(
        "vpdpwssd {}, {}, {}",
        inout(zmm_reg) totals,
        in(zmm_reg) a,
        in(zmm_reg) b,
        options(pure, nomem, nostack, preserves_flags),
    );
    totals
}
