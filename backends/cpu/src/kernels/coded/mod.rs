//! Matmuls with quantised weights, in integer arithmetic.
//!
//! A *code* is the small whole number that stands for a quantised weight, and a *group* is 16 or 32
//! weights that share a scale. Each input row is rounded to 16-bit whole numbers, with one scale
//! for the whole row. Within a group, the products of inputs and codes then add up exactly, in any
//! order. A vector lane adds its groups in f32, from first to last. So, as with bf16 weights, a
//! row's results don't depend on how many rows are multiplied together.

mod format;
pub(super) mod product;
mod unpack;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::mem::MaybeUninit;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

pub use self::format::Format;
pub(super) use self::unpack::Integers;
use super::tile::Simd;
use super::{Kernels, PANELS, STRIP, TILE};

/// How many inputs a [`Chunk`] holds. In every dtype, a block is a whole number of chunks, and a
/// chunk covers one or two groups of weights that share a scale.
pub const CHUNK: usize = 32;
/// The most rows that share one unpacking of the weights.
pub const BATCH: usize = 32 * TILE;
/// How many pairs of inputs a `Chunk` holds.
const PAIRS: usize = CHUNK / 2;

/// [`CHUNK`] consecutive inputs of a row, rounded to whole numbers. It is unrelated to a chunk of a
/// prompt.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Chunk {
    pairs: [[i16; 2]; PAIRS],
    /// The negated sum of the inputs in each [`Extent`]: the chunk's first half, its second half
    /// and the whole. The offset of a group of quantised weights is multiplied by the sum of the
    /// inputs that the group covers.
    sums: [f32; 3],
    /// The scale that turns the rounded inputs back into real values. It is the same in every chunk
    /// of a row.
    unit: f32,
}

/// Which of a `Chunk`'s inputs are multiplied by one group of weights, that is, by weights that
/// share a scale.
#[derive(Clone, Copy)]
enum Extent {
    FirstHalf,
    SecondHalf,
    Whole,
}

impl Extent {
    #[inline(always)]
    fn pairs(self) -> Range<usize> {
        match self {
            Self::FirstHalf => 0..PAIRS / 2,
            Self::SecondHalf => PAIRS / 2..PAIRS,
            Self::Whole => 0..PAIRS,
        }
    }
}

/// Memory for the sums of a batch of rows, aligned to cache lines.
#[repr(align(64))]
pub struct BatchSums([MaybeUninit<[f32; STRIP]>; BATCH]);

impl BatchSums {
    pub const EMPTY: Self = Self([const { MaybeUninit::uninit() }; BATCH]);
}

/// A strip of quantised weights: four panels, one after another, each with the weights of 16
/// outputs.
#[derive(Clone, Copy)]
pub struct Coded<'a> {
    pub bytes: &'a [u8],
    pub formats: [&'a Format; PANELS],
    pub inputs: usize,
}

/// The format and bytes of a panel: the quantised weights of `LANES` outputs.
type Panel<'a> = (&'a Format, &'a [u8]);

impl<'a> Coded<'a> {
    #[inline(always)]
    pub fn panels(self) -> [Panel<'a>; PANELS] {
        let mut rest = self.bytes;
        self.formats.map(|format| {
            let panel;
            (panel, rest) = rest.split_at(format.panel_bytes(self.inputs));
            (format, panel)
        })
    }
}

impl Kernels {
    /// Rounds one row of an operand, given as its `words`, to 16-bit whole numbers in `chunks`.
    pub fn round(&self, words: &[f32], chunks: &mut [Chunk]) {
        // SAFETY: `Kernels::of` checked that the processor has the instruction set.
        unsafe { (self.round)(words, chunks) }
    }

    /// Multiplies up to [`BATCH`] `rows` by `strip`, and returns their sums. Meanwhile it prefetches
    /// the `next` strip.
    pub fn multiply_coded<'a>(
        &self,
        rows: &[&[Chunk]],
        [strip, next]: [Coded<'_>; 2],
        BatchSums(memory): &'a mut BatchSums,
    ) -> &'a mut [[f32; STRIP]] {
        assert!(rows.iter().all(|row| row.len() * CHUNK == strip.inputs));
        let memory = &mut memory[..rows.len()];
        memory.fill(MaybeUninit::new([0.0; STRIP]));
        // SAFETY: the line above initialised every element.
        let sums = unsafe { memory.assume_init_mut() };
        // SAFETY: there are sums for each row, the rows' length was just checked, and `Kernels::of`
        // checked that the processor has the instruction set.
        unsafe { (self.multiply_coded)(rows, strip, next.bytes.as_ptr(), sums) };
        sums
    }
}

/// See [`Kernels::round`]. If the row has a number that is not finite, its scale, `Chunk::unit`, is
/// NaN.
#[inline(always)]
pub(super) fn round<S: Simd>(words: &[f32], chunks: &mut [Chunk]) {
    const LARGEST: f32 = i16::MAX as f32;
    /// Adding this to an f32 rounds it to the nearest whole number, and leaves that number in the
    /// sum's lowest bits.
    const SHIFTER: f32 = (3 << 22) as f32;
    let words = words[..chunks.len() * PAIRS * S::STEPS].chunks_exact(PAIRS * S::STEPS);

    // The bits of non-negative floats sort as their values do, with NaN last, so this finds the
    // largest magnitude.
    let mut highest = [0; CHUNK];
    for words in words.clone() {
        let numbers = numbers::<S>(words);
        (0..CHUNK).for_each(|i| highest[i] = numbers[i].abs().to_bits().max(highest[i]));
    }
    let highest = f32::from_bits(highest.into_iter().fold(1e-30_f32.to_bits(), u32::max));
    let (unit, scale) = match highest.is_finite() {
        true => (highest / LARGEST, LARGEST / highest),
        false => (f32::NAN, 0.0),
    };

    for (words, chunk) in words.zip(&mut *chunks) {
        let (numbers, whole) = (numbers::<S>(words), chunk.pairs.as_flattened_mut());
        (0..CHUNK).for_each(|i| whole[i] = (numbers[i] * scale + SHIFTER).to_bits() as i16);
    }
    // The rounded inputs are summed in a loop of their own. If one loop both rounded and summed
    // them, the compiler would vectorise neither part.
    for chunk in chunks {
        let whole = chunk.pairs.as_flattened();
        let sum =
            |half: &[i16]| half.iter().fold(0_i32, |sum, &x| sum.wrapping_sub(x.into())) as f32;
        let (first, second) = (sum(&whole[..PAIRS]), sum(&whole[PAIRS..]));
        (chunk.sums, chunk.unit) = ([first, second, first + second], unit);
    }
}

/// Converts the first `CHUNK` numbers in an operand's `words` to f32.
#[inline(always)]
fn numbers<S: Simd>(words: &[f32]) -> [f32; CHUNK] {
    let mut numbers = [0.0; CHUNK];
    super::widen(2 / S::STEPS, words, 0, &mut numbers);
    numbers
}
