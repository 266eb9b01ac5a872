//! The vector operations of the matmul with bf16 weights, in AVX2 and AVX-512.

#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "each method is a few intrinsics, whose needs are exactly `Simd`'s contract"
)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::tile::Simd;
use super::{Kernels, LANES, Line, TILE, compile};
use crate::Isa;

/// The kernels for `isa`, if this processor has it.
pub fn kernels(isa: Isa) -> Option<Kernels> {
    let avx2 = is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c");
    let avx512 =
        avx2 && is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw");
    let vnni = avx512 && is_x86_feature_detected!("avx512vnni");
    Some(match isa {
        Isa::Avx512Bf16 if vnni && is_x86_feature_detected!("avx512bf16") => {
            compile!(Avx512<true, true>, #[target_feature(enable = "avx512bf16,avx512vnni")])
        }
        Isa::Avx512 if vnni => {
            compile!(Avx512<false, true>, #[target_feature(enable = "avx512bw,avx512vnni")])
        }
        Isa::Avx512 if avx512 => {
            compile!(Avx512<false, false>, #[target_feature(enable = "avx512f,avx512bw")])
        }
        Isa::Avx2 if avx2 => compile!(Avx2, #[target_feature(enable = "avx2,fma,f16c")]),
        _ => return None,
    })
}

pub struct Avx2;

impl Simd for Avx2 {
    type Vector = [__m256; 2];
    const WIDEST: [usize; TILE] = [4, 2, 1, 1, 1, 1];

    #[inline(always)]
    unsafe fn splat(word: f32) -> Self::Vector {
        [_mm256_set1_ps(word); 2]
    }

    #[inline(always)]
    unsafe fn weights(line: *const Line, step: usize) -> Self::Vector {
        // The load is volatile, so that the cache line of weights is loaded again for its second
        // multiplication. When the kernel multiplies its largest number of rows at once, no
        // register is spare to keep the line in, and the compiler would spill sums instead.
        let line = line.cast::<__m256i>();
        let (a, b) = (line.read_volatile(), line.add(1).read_volatile());
        let high = _mm256_set1_epi32(!0xffff);
        transmute(match step {
            0 => [_mm256_slli_epi32::<16>(a), _mm256_slli_epi32::<16>(b)],
            _ => [_mm256_and_si256(a, high), _mm256_and_si256(b, high)],
        })
    }

    #[inline(always)]
    unsafe fn add_product(sums: Self::Vector, x: Self::Vector, w: Self::Vector) -> Self::Vector {
        [_mm256_fmadd_ps(x[0], w[0], sums[0]), _mm256_fmadd_ps(x[1], w[1], sums[1])]
    }
}

/// AVX-512. With `BF16`, one dot-product instruction consumes a whole cache line of weights. `VNNI`
/// speeds up quantised products, and changes no bit of their results.
pub struct Avx512<const BF16: bool, const VNNI: bool>;

impl<const BF16: bool, const VNNI: bool> Simd for Avx512<BF16, VNNI> {
    type Vector = __m512;
    const STEPS: usize = if BF16 { 1 } else { 2 };
    const WIDEST: [usize; TILE] = if BF16 { [4; TILE] } else { [4, 4, 4, 2, 2, 2] };

    #[inline(always)]
    unsafe fn splat(word: f32) -> __m512 {
        _mm512_set1_ps(word)
    }

    #[inline(always)]
    unsafe fn weights(line: *const Line, step: usize) -> __m512 {
        // The load is volatile, so that the compiler loads this cache line of weights again for its
        // second multiplication, instead of keeping it in a register and spilling sums.
        let words = line.cast::<__m512i>().read_volatile();
        _mm512_castsi512_ps(match step {
            _ if BF16 => words,
            0 => _mm512_slli_epi32::<16>(words),
            _ => _mm512_and_si512(words, _mm512_set1_epi32(!0xffff)),
        })
    }

    #[inline(always)]
    unsafe fn add_product(sums: __m512, x: __m512, w: __m512) -> __m512 {
        if BF16 {
            let [x, w] = transmute::<[__m512; 2], [__m512bh; 2]>([x, w]);
            _mm512_dpbf16_ps(sums, x, w)
        } else {
            _mm512_fmadd_ps(x, w, sums)
        }
    }

    #[inline(always)]
    unsafe fn narrow(numbers: &[f32], words: &mut [f32]) {
        if !BF16 {
            return words[..numbers.len()].copy_from_slice(numbers);
        }
        let words = &mut words[..numbers.len().div_ceil(2)];
        let first = |count: usize| ((1_u32 << count) - 1) as u16;
        for (numbers, words) in numbers.chunks(2 * LANES).zip(words.chunks_mut(LANES)) {
            let (low, high) = numbers.split_at(numbers.len().min(LANES));
            let low = _mm512_maskz_loadu_ps(first(low.len()), low.as_ptr());
            let high = _mm512_maskz_loadu_ps(first(high.len()), high.as_ptr());
            let pairs = transmute::<__m512bh, __m512>(_mm512_cvtne2ps_pbh(high, low));
            _mm512_mask_storeu_ps(words.as_mut_ptr(), first(words.len()), pairs);
        }
    }
}
