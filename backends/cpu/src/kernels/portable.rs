//! The kernels' vector operations on plain arrays, for any processor.

use std::array::from_fn;

use half::f16;

use super::coded::Integers;
use super::exp::mul_add;
use super::tile::Simd;
use super::{LANES, Line, TILE};

pub struct Portable;

impl Simd for Portable {
    type Vector = [f32; LANES];
    const WIDEST: [usize; TILE] = [2, 1, 1, 1, 1, 1];
    // Without a fused multiply-add instruction, `f32::mul_add` may be a slow library call.
    const FUSED: bool = cfg!(any(target_arch = "aarch64", target_feature = "fma"));

    #[inline(always)]
    unsafe fn splat(word: f32) -> Self::Vector {
        [word; LANES]
    }

    #[inline(always)]
    unsafe fn weights(line: *const Line, step: usize) -> Self::Vector {
        // SAFETY: the trait's contract makes the pointer valid for this many bytes.
        let words = unsafe { line.cast::<[u32; LANES]>().read_unaligned() };
        let low = (step == 0) == cfg!(target_endian = "little");
        from_fn(|lane| f32::from_bits(if low { words[lane] << 16 } else { words[lane] & !0xffff }))
    }

    #[inline(always)]
    unsafe fn add_product(sums: Self::Vector, x: Self::Vector, w: Self::Vector) -> Self::Vector {
        from_fn(|lane| mul_add::<Self>(x[lane], w[lane], sums[lane]))
    }
}

impl Integers for Portable {
    type Pairs = [i16; 2 * LANES];
    type Totals = [i32; LANES];

    #[inline(always)]
    unsafe fn load_pairs(from: *const u8) -> Self::Pairs {
        // SAFETY: the trait's contract makes the pointer valid for this many bytes.
        let pairs = unsafe { from.cast::<Self::Pairs>().read_unaligned() };
        from_fn(|i| i16::from_le(pairs[i]))
    }

    #[inline(always)]
    unsafe fn splat_pair(pair: [i16; 2]) -> Self::Pairs {
        bytemuck::cast([bytemuck::cast::<_, u32>(pair); LANES])
    }

    #[inline(always)]
    unsafe fn and(a: Self::Pairs, b: Self::Pairs) -> Self::Pairs {
        from_fn(|i| a[i] & b[i])
    }

    #[inline(always)]
    unsafe fn or(a: Self::Pairs, b: Self::Pairs) -> Self::Pairs {
        from_fn(|i| a[i] | b[i])
    }

    #[inline(always)]
    unsafe fn left(pairs: Self::Pairs, bits: usize) -> Self::Pairs {
        from_fn(|i| pairs[i] << bits)
    }

    #[inline(always)]
    unsafe fn right(pairs: Self::Pairs, bits: usize) -> Self::Pairs {
        from_fn(|i| (pairs[i] as u16 >> bits) as i16)
    }

    #[inline(never)]
    unsafe fn look_up(table: &[u8; 16], pairs: Self::Pairs) -> Self::Pairs {
        let mut bytes: [u8; 4 * LANES] = bytemuck::cast(pairs);
        bytes.iter_mut().for_each(|byte| *byte = table[usize::from(*byte & 15)]);
        bytemuck::cast(bytes)
    }

    #[inline(always)]
    unsafe fn add_pairs(totals: Self::Totals, a: Self::Pairs, b: Self::Pairs) -> Self::Totals {
        let product = |i: usize| i32::from(a[i]) * i32::from(b[i]);
        let both = |lane: usize| product(2 * lane).wrapping_add(product(2 * lane + 1));
        from_fn(|lane| totals[lane].wrapping_add(both(lane)))
    }

    #[inline(always)]
    unsafe fn widen_totals(totals: Self::Totals) -> Self::Vector {
        from_fn(|lane| totals[lane] as f32)
    }

    #[inline(never)]
    unsafe fn widen_halves(from: *const u8) -> Self::Vector {
        // SAFETY: the trait's contract makes the pointer valid for this many bytes.
        unsafe { *from.cast::<[[u8; 2]; LANES]>() }.map(|half| f16::from_le_bytes(half).to_f32())
    }

    #[inline(always)]
    unsafe fn widen_bytes(from: *const u8) -> Self::Vector {
        // SAFETY: the trait's contract makes the pointer valid for this many bytes.
        let bytes = unsafe { *from.cast::<[i8; LANES]>() };
        from_fn(|lane| bytes[lane].into())
    }

    #[inline(always)]
    unsafe fn times(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        from_fn(|lane| a[lane] * b[lane])
    }
}
