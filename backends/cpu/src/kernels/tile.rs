//! The kernel of every bf16 product. It multiplies a tile, which is a few rows by a few panels,
//! with the sums in registers. A panel holds the weights of one output in each vector lane.
//!
//! Each vector lane adds its terms from first to last, however many rows and panels the tile has.
//! So the tile's shape changes no bit of the results.

use super::{Ahead, LANES, Line, Panels, prefetch};

/// The vector operations that the bf16 matmul needs from an instruction set.
///
/// # Safety
///
/// The unsafe methods need a processor that has the instruction set, and pointers that are valid
/// for the one vector, `Line` or 32-bit word that they access.
pub trait Simd {
    /// A vector of [`LANES`] 32-bit words, in however many registers that takes.
    type Vector: Copy;
    /// How many multiplications consume one cache line of weights: 2 if they take f32, or 1 if they
    /// take pairs of bf16.
    const STEPS: usize = 2;
    /// For each number of rows in a product, from 1 up, how many panels' sums fit in the registers:
    /// 1, 2 or 4. A panel is the weights of `LANES` outputs.
    const WIDEST: [usize; super::TILE];
    /// Whether the processor has a fused multiply-add.
    const FUSED: bool = true;

    unsafe fn splat(word: f32) -> Self::Vector;
    /// Loads from a line the weights for multiplication number `step`, which is below `STEPS`.
    unsafe fn weights(line: *const Line, step: usize) -> Self::Vector;
    /// `sums + inputs * weights`.
    unsafe fn add_product(
        sums: Self::Vector,
        inputs: Self::Vector,
        weights: Self::Vector,
    ) -> Self::Vector;

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self::Vector {
        // SAFETY: the trait's contract makes the pointer valid for one vector.
        unsafe { from.cast::<Self::Vector>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(to: *mut f32, vector: Self::Vector) {
        // SAFETY: the trait's contract makes the pointer valid for one vector.
        unsafe { to.cast::<Self::Vector>().write_unaligned(vector) }
    }

    /// Stores `numbers` in `words`, in the format that `add_product` takes its inputs in: f32 by
    /// default, or pairs of bf16 on some instruction sets.
    #[inline(always)]
    unsafe fn narrow(numbers: &[f32], words: &mut [f32]) {
        words[..numbers.len()].copy_from_slice(numbers);
    }
}

/// A product of a few rows of an operand and some panels of weights. A panel is the weights of 16
/// outputs.
pub struct Tile<'a> {
    pub rows: &'a [&'a [f32]],
    pub panels: Panels<'a>,
    pub ahead: Ahead,
    /// Where the results go, in rows that start `stride` apart.
    pub out: &'a mut [f32],
    pub stride: usize,
    /// Whether to add to what `out` holds, instead of starting from zero.
    pub resume: bool,
}

/// # Safety
///
/// The processor must support the instruction set `S`, and the tile's rows, panels and output must
/// be as large as its fields say.
#[inline(always)]
pub unsafe fn multiply<S: Simd>(tile: &mut Tile) {
    // SAFETY: the caller guarantees that the processor supports `S`, and that the tile's sizes are
    // right.
    unsafe {
        match tile.rows.len() {
            1 => across::<S, 1>(tile),
            2 => across::<S, 2>(tile),
            3 => across::<S, 3>(tile),
            4 => across::<S, 4>(tile),
            5 => across::<S, 5>(tile),
            _ => across::<S, 6>(tile),
        }
    }
}

/// Multiplies the tile's rows by all its panels, each of which is the weights of `LANES` outputs.
/// It takes as many panels at a time as the registers can hold sums for.
#[inline(always)]
unsafe fn across<S: Simd, const HEIGHT: usize>(tile: &mut Tile) {
    let mut done = 0;
    while done < tile.panels.count {
        // SAFETY: the caller guarantees that the processor supports `S`, and that the tile's sizes
        // are right. No call of `block` goes past the last of the tile's `panels` of weights.
        done += unsafe {
            match S::WIDEST[HEIGHT - 1].min(tile.panels.count - done) {
                4.. => block::<S, HEIGHT, 4>(tile, done),
                2.. => block::<S, HEIGHT, 2>(tile, done),
                _ => block::<S, HEIGHT, 1>(tile, done),
            }
        };
    }
}

/// Multiplies the tile's rows by `WIDTH` of its panels of weights, from panel `first` on. Returns
/// `WIDTH`.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the loops unroll, and the arrays become registers")]
unsafe fn block<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
    tile: &mut Tile,
    first: usize,
) -> usize {
    let (Panels { lines, pairs, stride, .. }, out) = (tile.panels, tile.out.as_mut_ptr());
    let rows: [_; HEIGHT] = std::array::from_fn(|row| tile.rows[row].as_ptr());
    let place = |row: usize, panel: usize| row * tile.stride + (first + panel) * LANES;
    let mut ahead = tile.ahead.start.wrapping_add(first * stride * size_of::<Line>());

    // SAFETY: the caller guarantees that the processor supports `S`, and that the tile has `HEIGHT`
    // rows and at least `first + WIDTH` panels.
    unsafe {
        let lines = lines.as_ptr().add(first * stride);
        let mut sums = [[S::splat(0.0); WIDTH]; HEIGHT];
        if tile.resume {
            for row in 0..HEIGHT {
                for panel in 0..WIDTH {
                    sums[row][panel] = S::load(out.add(place(row, panel)));
                }
            }
        }
        for pair in 0..pairs {
            for panel in 0..WIDTH {
                prefetch(ahead.wrapping_add(panel * stride * size_of::<Line>()));
            }
            ahead = ahead.wrapping_add(tile.ahead.step);
            for step in 0..S::STEPS {
                for panel in 0..WIDTH {
                    let weights = S::weights(lines.add(panel * stride + pair), step);
                    for row in 0..HEIGHT {
                        let inputs = S::splat(*rows[row].add(pair * S::STEPS + step));
                        sums[row][panel] = S::add_product(sums[row][panel], inputs, weights);
                    }
                }
            }
        }
        for row in 0..HEIGHT {
            for panel in 0..WIDTH {
                S::store(out.add(place(row, panel)), sums[row][panel]);
            }
        }
    }
    WIDTH
}
