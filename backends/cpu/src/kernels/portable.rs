//! The product's vectors as plain arrays, for any processor.

use std::array::from_fn;

use super::exp::mul_add;
use super::tile::Simd;
use super::{LANES, Line, TILE};

pub struct Portable;

impl Simd for Portable {
    type Vector = [f32; LANES];
    const WIDEST: [usize; TILE] = [2, 1, 1, 1, 1, 1];
    // Elsewhere `mul_add` may be a library call.
    const FUSED: bool = cfg!(any(target_arch = "aarch64", target_feature = "fma"));

    #[inline(always)]
    unsafe fn splat(word: f32) -> Self::Vector {
        [word; LANES]
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self::Vector {
        // SAFETY: the caller's promise.
        unsafe { *from.cast() }
    }

    #[inline(always)]
    unsafe fn store(to: *mut f32, vector: Self::Vector) {
        // SAFETY: the caller's promise.
        unsafe { *to.cast() = vector }
    }

    #[inline(always)]
    unsafe fn weights(line: *const Line, step: usize) -> Self::Vector {
        // SAFETY: the caller's promise.
        let words = unsafe { line.cast::<[u32; LANES]>().read_unaligned() };
        let low = (step == 0) == cfg!(target_endian = "little");
        from_fn(|lane| f32::from_bits(if low { words[lane] << 16 } else { words[lane] & !0xffff }))
    }

    #[inline(always)]
    unsafe fn add_product(sums: Self::Vector, x: Self::Vector, w: Self::Vector) -> Self::Vector {
        from_fn(|lane| mul_add::<Self>(x[lane], w[lane], sums[lane]))
    }
}
