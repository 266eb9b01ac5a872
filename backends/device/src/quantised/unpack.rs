//! Unpacks the scales and codes from each of ggml's block formats.

use std::array::from_fn;

use half::f16;

use super::{Block, grids};
use crate::Dtype;

impl Block {
    /// Unpacks `bytes`, which are one block of `dtype`. Fields that `dtype` doesn't use keep their
    /// values, so start from the default whenever the dtype changes.
    ///
    /// # Panics
    ///
    /// If `bytes` is shorter than a block.
    // This and what it calls are inlined, so that they are compiled with the caller's instruction
    // set.
    #[inline(always)]
    pub fn read(&mut self, dtype: Dtype, bytes: &[u8]) {
        let (at, offset_at) = dtype.scales_at();
        let half = |at: usize| f16::from_le_bytes([bytes[at], bytes[at + 1]]);
        self.scale = half(at);
        if let Some(at) = offset_at {
            // ggml adds the offset in blocks of 32 numbers, and subtracts it in the others. A
            // `Block` always subtracts it.
            self.offset = if dtype.block() == 32 { -half(at) } else { half(at) };
        }
        match dtype {
            Dtype::Bf16 | Dtype::F16 | Dtype::F32 => {}
            Dtype::Q4_0 | Dtype::Iq4Nl => self.low_bits::<4, 16>(&bytes[2..]),
            Dtype::Q4_1 => self.low_bits::<4, 16>(&bytes[4..]),
            Dtype::Q5_0 => self.five_bits(&bytes[2..]),
            Dtype::Q5_1 => self.five_bits(&bytes[4..]),
            Dtype::Q8_0 => {
                self.codes.iter_mut().zip(&bytes[2..]).for_each(|(code, byte)| *code = byte ^ 128);
            }
            Dtype::Q2K => {
                self.scales = from_fn(|group| (bytes[group] & 15) as i8);
                self.offsets = from_fn(|group| (bytes[group] >> 4) as i8);
                self.low_bits::<2, 32>(&bytes[16..80]);
            }
            Dtype::Q3K => {
                self.low_bits::<2, 32>(&bytes[32..96]);
                self.high_bits::<1, 32>(&bytes[..32], 2);
                self.scales = from_fn(|group| {
                    let low = field(&bytes[96 + group % 8..], 4, group / 8);
                    (low | field(&bytes[104 + group % 4..], 2, group / 4) << 4) as i8 - 32
                });
            }
            Dtype::Q4K => {
                self.six_bit_scales(&bytes[4..16]);
                self.low_bits::<4, 32>(&bytes[16..]);
            }
            Dtype::Q5K => {
                self.six_bit_scales(&bytes[4..16]);
                self.low_bits::<4, 32>(&bytes[48..]);
                self.high_bits::<1, 32>(&bytes[16..48], 4);
            }
            Dtype::Q6K => {
                self.low_bits::<4, 64>(&bytes[..128]);
                self.high_bits::<2, 32>(&bytes[128..192], 4);
                self.scales = from_fn(|group| bytes[192 + group] as i8);
            }
            Dtype::Iq2Xxs => {
                let groups = bytes[2..].as_chunks::<8>().0;
                let word = |group: usize| word(&groups[group][4..]);
                self.odd_scales(8, |group| (word(group) >> 28) as u8);
                self.points::<8>(
                    |point| grids::IQ2_XXS[usize::from(groups[point / 4][point % 4])],
                    |eight| even_signs(word(eight / 4) >> (7 * (eight % 4))),
                );
            }
            Dtype::Iq2Xs => {
                let entry = |at: usize| u16::from_le_bytes([bytes[2 + 2 * at], bytes[3 + 2 * at]]);
                self.odd_scales(16, |group| field(&bytes[66..], 4, group));
                self.points::<8>(
                    |point| grids::IQ2_XS[usize::from(entry(point) & 511)],
                    |eight| even_signs((entry(eight) >> 9).into()),
                );
            }
            Dtype::Iq2S => {
                let index = |point: usize| [bytes[2 + point], field(&bytes[66..], 2, point)];
                self.odd_scales(16, |group| field(&bytes[74..], 4, group));
                self.points::<8>(
                    |point| grids::IQ2_S[usize::from(u16::from_le_bytes(index(point)))],
                    |eight| bytes[34 + eight],
                );
            }
            Dtype::Iq3Xxs => {
                let word = |group: usize| word(&bytes[66 + 4 * group..]);
                self.odd_scales(8, |group| (word(group) >> 28) as u8);
                self.points::<4>(
                    |point| grids::IQ3_XXS[usize::from(bytes[2 + point])],
                    |eight| even_signs(word(eight / 4) >> (7 * (eight % 4))),
                );
            }
            Dtype::Iq3S => {
                let index = |point: usize| [bytes[2 + point], field(&bytes[66..], 1, point)];
                self.odd_scales(8, |group| field(&bytes[106..], 4, group));
                self.points::<4>(
                    |point| grids::IQ3_S[usize::from(u16::from_le_bytes(index(point)))],
                    |eight| bytes[74 + eight],
                );
            }
            Dtype::Iq4Xs => {
                self.low_bits::<4, 16>(&bytes[8..]);
                for (group, scale) in self.scales[..8].iter_mut().enumerate() {
                    let high = field(&bytes[2..], 2, group);
                    *scale = (field(&bytes[4..], 4, group) | high << 4) as i8 - 32;
                }
            }
        }
    }

    /// Sets the codes from bit fields that are `BITS` wide. The bytes come in runs of `RUN`. The
    /// lowest field of each byte in a run gives the first `RUN` codes, the next field up gives the
    /// next `RUN` codes, and so on.
    #[inline(always)]
    fn low_bits<const BITS: usize, const RUN: usize>(&mut self, bytes: &[u8]) {
        self.fields::<BITS, RUN>(bytes, |_, field| field);
    }

    /// Reads bit fields that are laid out as for [`low_bits`](Self::low_bits), and adds each to its
    /// code as the bits above the lowest `shift`.
    #[inline(always)]
    fn high_bits<const BITS: usize, const RUN: usize>(&mut self, bytes: &[u8], shift: u8) {
        self.fields::<BITS, RUN>(bytes, |code, field| code | field << shift);
    }

    #[inline(always)]
    fn fields<const BITS: usize, const RUN: usize>(
        &mut self,
        bytes: &[u8],
        join: impl Fn(u8, u8) -> u8,
    ) {
        let runs = self.codes.as_chunks_mut::<RUN>().0.chunks_mut(8 / BITS);
        for (runs, bytes) in runs.zip(bytes.as_chunks::<RUN>().0) {
            for (place, run) in runs.iter_mut().enumerate() {
                *run = from_fn(|i| join(run[i], bytes[i] >> (place * BITS) & ((1 << BITS) - 1)));
            }
        }
    }

    /// Reads 32 codes of five bits: first every code's top bit, and then every code's low four
    /// bits.
    fn five_bits(&mut self, bytes: &[u8]) {
        self.low_bits::<4, 16>(&bytes[4..]);
        self.high_bits::<1, 1>(&bytes[..4], 4);
    }

    /// Reads eight scales and eight offsets, of six bits each, from twelve bytes. The first four
    /// scales and offsets are the low six bits of the first eight bytes. The other four of each
    /// have their top two bits in those same bytes, and their low four bits in the last four bytes.
    #[inline]
    fn six_bit_scales(&mut self, bytes: &[u8]) {
        for (half, numbers) in [&mut self.scales, &mut self.offsets].into_iter().enumerate() {
            for (i, &byte) in bytes[4 * half..][..4].iter().enumerate() {
                numbers[i] = (byte & 63) as i8;
                numbers[4 + i] = (field(&bytes[8 + i..], 4, half) | byte >> 6 << 4) as i8;
            }
        }
    }

    /// Sets the scale of each of the `groups` to `2 * stored(group) + 1`.
    fn odd_scales(&mut self, groups: usize, stored: impl Fn(usize) -> u8) {
        (0..groups).for_each(|group| self.scales[group] = 2 * stored(group) as i8 + 1);
    }

    /// Sets the codes of an IQ2 or IQ3 block. `point(i)` is the lookup table's entry for the `i`th
    /// set of `N` numbers, and `signs(i)` has the sign bits of the `i`th set of eight. A code is a
    /// magnitude's index, plus 8 if the number is negative.
    fn points<const N: usize>(
        &mut self,
        point: impl Fn(usize) -> u16,
        signs: impl Fn(usize) -> u8,
    ) {
        let bits = 16 / N;
        for (number, codes) in self.codes.as_chunks_mut::<N>().0.iter_mut().enumerate() {
            let (point, signs) = (point(number), signs(number * N / 8) >> (number * N % 8));
            let magnitude = |i: usize| (point >> (i * bits)) as u8 & ((1 << bits) - 1);
            *codes = from_fn(|i| magnitude(i) | (signs >> i & 1) << 3);
        }
    }
}

impl Dtype {
    /// Where in a block its f16 scale lies, and its f16 offset if it has one, in bytes from the
    /// block's start.
    #[inline]
    pub(crate) fn scales_at(self) -> (usize, Option<usize>) {
        match self {
            Self::Q4_1 | Self::Q5_1 | Self::Q4K | Self::Q5K => (0, Some(2)),
            Self::Q2K => (80, Some(82)),
            Self::Q3K | Self::Q6K => (self.size() - 2, None),
            _ => (0, None),
        }
    }
}

/// The `index`th field of `bits` bits, counting up from the lowest bit of the first byte.
#[inline]
fn field(bytes: &[u8], bits: usize, index: usize) -> u8 {
    bytes[index * bits / 8] >> (index * bits % 8) & ((1 << bits) - 1)
}

fn word(bytes: &[u8]) -> u32 {
    u32::from_le_bytes(from_fn(|i| bytes[i]))
}

/// Eight sign bits: the lowest seven bits of `word`, and a parity bit that makes the number of
/// negative signs even.
fn even_signs(word: u32) -> u8 {
    let seven = word as u8 & 127;
    seven | (seven.count_ones() as u8 & 1) << 7
}
