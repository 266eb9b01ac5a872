//! Products with quantised weights, in whole numbers.
//!
//! A row is rounded to 16 bits, with one unit for all of it. Within a group, the products of those
//! and the weights' codes add up exactly, in any order, and two of them take one multiplier. A lane
//! then adds its groups in f32, first to last. So here too the shape of a tile changes no bit.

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

/// The inputs in a chunk. Every dtype's block is whole chunks, and a chunk is one or two groups.
pub const CHUNK: usize = 32;
/// The most rows that share one unpacking of the weights.
pub const BATCH: usize = 32 * TILE;
/// The pairs of inputs in a chunk.
const PAIRS: usize = CHUNK / 2;

/// Part of a row, in whole numbers.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Chunk {
    pairs: [[i16; 2]; PAIRS],
    /// Minus the sum of each [`Part`].
    sums: [f32; 3],
    /// What 1 stands for, all along the row.
    unit: f32,
}

/// The inputs of a chunk that a group covers.
#[derive(Clone, Copy)]
enum Part {
    FirstHalf,
    SecondHalf,
    Whole,
}

impl Part {
    #[inline(always)]
    fn pairs(self) -> Range<usize> {
        match self {
            Self::FirstHalf => 0..PAIRS / 2,
            Self::SecondHalf => PAIRS / 2..PAIRS,
            Self::Whole => 0..PAIRS,
        }
    }
}

/// Room for the sums of a batch of rows, on whole cache lines.
#[repr(align(64))]
pub struct Room([MaybeUninit<[f32; STRIP]>; BATCH]);

impl Room {
    pub const EMPTY: Self = Self([const { MaybeUninit::uninit() }; BATCH]);
}

/// A strip of quantised weights: its panels, one after another.
#[derive(Clone, Copy)]
pub struct Coded<'a> {
    pub bytes: &'a [u8],
    pub formats: [&'a Format; PANELS],
    pub inputs: usize,
}

/// A panel's format and bytes.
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
    /// Rounds the numbers in an operand's `words` to fill `chunks`.
    pub fn round(&self, words: &[f32], chunks: &mut [Chunk]) {
        // SAFETY: `of` checked the processor.
        unsafe { (self.round)(words, chunks) }
    }

    /// Multiplies up to [`BATCH`] `rows` by `strip`, and returns their sums.
    pub fn multiply_coded<'a>(
        &self,
        rows: &[&[Chunk]],
        strip: Coded<'_>,
        Room(room): &'a mut Room,
    ) -> &'a mut [[f32; STRIP]] {
        assert!(rows.iter().all(|row| row.len() * CHUNK == strip.inputs));
        let room = &mut room[..rows.len()];
        room.fill(MaybeUninit::new([0.0; STRIP]));
        // SAFETY: it was just filled.
        let sums = unsafe { room.assume_init_mut() };
        // SAFETY: there are sums for each row, the rows' length was just checked, and `of` checked
        // the processor.
        unsafe { (self.multiply_coded)(rows, strip, sums) };
        sums
    }
}

/// See [`Kernels::round`]. A row with a number that is not finite gets NaN for its unit.
#[inline(always)]
pub(super) fn round<S: Simd>(words: &[f32], chunks: &mut [Chunk]) {
    const LARGEST: f32 = i16::MAX as f32;
    /// Adding this leaves the nearest whole number in the lowest bits.
    const SHIFTER: f32 = (3 << 22) as f32;
    let words = words[..chunks.len() * PAIRS * S::STEPS].chunks_exact(PAIRS * S::STEPS);

    // Magnitudes are ordered as their bits are, and NaN comes last.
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
    // In one loop with the rounding, neither is vectorised.
    for chunk in chunks {
        let whole = chunk.pairs.as_flattened();
        let sum =
            |half: &[i16]| half.iter().fold(0_i32, |sum, &x| sum.wrapping_sub(x.into())) as f32;
        let (first, second) = (sum(&whole[..PAIRS]), sum(&whole[PAIRS..]));
        (chunk.sums, chunk.unit) = ([first, second, first + second], unit);
    }
}

/// The numbers in one chunk of an operand's words.
#[inline(always)]
fn numbers<S: Simd>(words: &[f32]) -> [f32; CHUNK] {
    let mut numbers = [0.0; CHUNK];
    super::widen(2 / S::STEPS, words, &mut numbers);
    numbers
}
