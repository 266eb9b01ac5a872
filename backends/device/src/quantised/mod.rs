//! A common unpacked form for every quantised [`Dtype`], so that a device needs one kernel and not
//! seventeen.
//!
//! A block is cut into *groups* of numbers that share a scale. Each number is stored as a *code* of
//! a few bits, which stands for a whole number, its *level*. With the [`Coding`] of its dtype, a
//! number of a [`Block`] is exactly, in f32:
//!
//! ```text
//! (unit * scale * scales[group]) * level(code) - offset * offsets[group]
//! ```

mod grids;
mod unpack;

use half::f16;

use crate::Dtype;

/// The most numbers in a block.
pub const LONGEST_BLOCK: usize = 256;
/// The most groups in a block.
pub const MOST_GROUPS: usize = 16;

/// What the blocks of one dtype have in common.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Coding {
    /// How many numbers a block holds: 32 or 256.
    pub block: usize,
    /// How many numbers a group holds: 16 or 32. A group is the numbers of a block that share a
    /// scale.
    pub group: usize,
    /// How many bits a code has. A code is the small integer that a quantised number is stored as.
    pub bits: usize,
    /// What the codes stand for.
    pub levels: Levels,
    /// A power of two that multiplies the scale of every group in a block.
    pub unit: f32,
    /// Whether a block's offset can be anything but zero.
    pub has_offsets: bool,
}

/// The whole numbers that codes stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Levels {
    /// The whole number that a code stands for, its level, is the code minus this number.
    Around(u8),
    /// A code has 4 bits, and is an index into this table of the whole numbers that codes stand
    /// for.
    Table(&'static [i8; 16]),
}

/// One unpacked block. The arrays are sized for the largest dtype, and the block's [`Coding`] says
/// how many entries are in use.
#[derive(Clone, Debug)]
pub struct Block {
    /// Multiplies each of `scales`.
    pub scale: f16,
    /// The block's overall offset, by which each group's entry in `offsets` is multiplied.
    pub offset: f16,
    /// Each group's scale: 1 in a block of one group.
    pub scales: [i8; MOST_GROUPS],
    /// Each group's offset: 1 in a block of one group.
    pub offsets: [i8; MOST_GROUPS],
    /// Each number's code: the few bits that the number is stored as.
    pub codes: [u8; LONGEST_BLOCK],
}

impl Dtype {
    /// What the dtype's blocks have in common, if it is quantised.
    #[inline]
    pub fn coding(self) -> Option<Coding> {
        use Levels::{Around, Table};
        let (group, bits, levels, unit) = match self {
            Self::Bf16 | Self::F16 | Self::F32 => return None,
            Self::Q4_0 => (32, 4, Around(8), 1.0),
            Self::Q5_0 => (32, 5, Around(16), 1.0),
            Self::Q8_0 => (32, 8, Around(128), 1.0),
            Self::Q2K => (16, 2, Around(0), 1.0),
            Self::Q3K => (16, 3, Around(4), 1.0),
            Self::Q4_1 | Self::Q4K => (32, 4, Around(0), 1.0),
            Self::Q5_1 | Self::Q5K => (32, 5, Around(0), 1.0),
            Self::Q6K => (16, 6, Around(32), 1.0),
            Self::Iq2Xxs => (32, 4, Table(&grids::IQ2_LEVELS), 0.125),
            Self::Iq2Xs | Self::Iq2S => (16, 4, Table(&grids::IQ2_LEVELS), 0.125),
            Self::Iq3Xxs => (32, 4, Table(&grids::IQ3_XXS_LEVELS), 0.25),
            Self::Iq3S => (32, 4, Table(&grids::IQ3_S_LEVELS), 1.0),
            Self::Iq4Nl | Self::Iq4Xs => (32, 4, Table(&grids::IQ4_LEVELS), 1.0),
        };
        let has_offsets = levels == Around(0);
        Some(Coding { block: self.block(), group, bits, levels, unit, has_offsets })
    }

    /// The dtype's lookup table, if it has one, which ggml calls a grid. Each entry is eight
    /// magnitudes for the IQ2 dtypes, and four for the IQ3 dtypes.
    pub fn grid(self) -> Option<Vec<u8>> {
        let (points, bits): (&[u16], _) = match self {
            Self::Iq2Xxs => (&grids::IQ2_XXS, 2),
            Self::Iq2Xs => (&grids::IQ2_XS, 2),
            Self::Iq2S => (&grids::IQ2_S, 2),
            Self::Iq3Xxs => (&grids::IQ3_XXS, 4),
            Self::Iq3S => (&grids::IQ3_S, 4),
            _ => return None,
        };
        let coding = self.coding()?;
        let codes =
            |point: u16| (0..16 / bits).map(move |i| point >> (i * bits) & ((1 << bits) - 1));
        let magnitude = |code: u16| coding.number(1.0, 0.0, code as u8) as u8;
        Some(points.iter().copied().flat_map(codes).map(magnitude).collect())
    }
}

impl Coding {
    /// The weight that `code` stands for, in a group with this `scale` and `offset`.
    #[inline]
    pub fn number(&self, scale: f32, offset: f32, code: u8) -> f32 {
        let level = match self.levels {
            Levels::Around(zero) => f32::from(code) - f32::from(zero),
            Levels::Table(table) => f32::from(table[usize::from(code & 15)]),
        };
        scale * level - offset
    }

    /// Fills `numbers`, which are one block long, with the numbers of `block`. It is inlined, so
    /// that it is compiled with the caller's instruction set.
    #[inline(always)]
    pub fn widen(&self, block: &Block, numbers: &mut [f32]) {
        match self.group {
            16 => self.widen_groups::<16>(block, numbers),
            _ => self.widen_groups::<32>(block, numbers),
        }
    }

    #[inline(always)]
    fn widen_groups<const GROUP: usize>(&self, block: &Block, numbers: &mut [f32]) {
        let (scale, offset) = (self.unit * block.scale.to_f32_const(), block.offset.to_f32_const());
        let groups = numbers.as_chunks_mut::<GROUP>().0.iter_mut();
        for (group, (numbers, codes)) in groups.zip(block.codes.as_chunks::<GROUP>().0).enumerate()
        {
            let scale = scale * f32::from(block.scales[group]);
            let offset = offset * f32::from(block.offsets[group]);
            let pairs = numbers.iter_mut().zip(*codes);
            // The arms are the same on purpose: the compiler specialises each loop for one variant
            // of `Levels`.
            match self.levels {
                Levels::Around(_) => {
                    pairs.for_each(|(it, code)| *it = self.number(scale, offset, code))
                }
                Levels::Table(_) => {
                    pairs.for_each(|(it, code)| *it = self.number(scale, offset, code))
                }
            }
        }
    }
}

impl Default for Block {
    fn default() -> Self {
        let (ones, zero) = ([1; MOST_GROUPS], f16::ZERO);
        Self { scale: zero, offset: zero, scales: ones, offsets: ones, codes: [0; LONGEST_BLOCK] }
    }
}
