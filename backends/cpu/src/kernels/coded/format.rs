//! How a panel of quantised weights lies in memory.
//!
//! For each block of inputs, a panel has these fields, with one entry for each of its [`LANES`]
//! outputs:
//!
//! | Field | Entries | Present |
//! |---|---|---|
//! | The block's scale | f16 | always |
//! | The block's offset | f16 | if the dtype has offsets |
//! | Each group's scale | i8 | if a block has several groups |
//! | Each group's offset | i8 | if it has both offsets and several groups |
//! | Each chunk's codes | as many 32-bit words as a code has bits | always |
//!
//! A code is split over one or two [`Plane`]s, so that shifts and masks alone unpack it.

use half::f16;
use laneway_device::quantised::{Block, Coding, Levels};

use super::CHUNK;
use crate::kernels::{LANES, Line};

/// The bytes in a cache line, which this file calls a line.
pub const LINE: usize = size_of::<Line>();
/// How many quads a chunk has. A quad is the codes of four inputs, one in each byte of a word.
pub const QUADS: usize = CHUNK / 4;
/// Which byte of a quad, the word that holds four inputs' codes, has each input's code. The even
/// bytes are the first pair of inputs, and the odd bytes the second, so a mask or a shift extracts
/// a pair.
const BYTE_OF: [usize; 4] = [0, 2, 1, 3];

/// The layout of a panel for one dtype. Each `_at` field is a number of bytes from the start of a
/// block.
#[derive(Clone, Copy)]
pub struct Format {
    pub coding: Coding,
    pub(super) scales_at: usize,
    pub(super) offsets_at: usize,
    pub(super) codes_at: usize,
    pub(super) block_bytes: usize,
    /// The kernels multiply by unsigned bytes. A byte is the weight's signed level plus this
    /// number.
    pub(super) zero: f32,
    /// The unsigned byte that the kernels multiply by for each code (quantised weight), in dtypes
    /// whose codes index a table. In other dtypes the byte is the code itself.
    pub(super) table: Option<[u8; 16]>,
}

/// A range of bits, taken from each of `CHUNK` consecutive quantised weights. For a whole panel of
/// `LANES` outputs, storing those bits takes `width` cache lines.
#[derive(Clone, Copy)]
pub struct Plane {
    /// How many bits of each code (quantised weight) this `Plane` holds: 8, 4, 2, 1 or none.
    pub width: usize,
    /// The position, within a quantised code, of the lowest bit that this plane holds. It is also
    /// the index of the plane's first cache line within a chunk's codes.
    pub first: usize,
}

impl Plane {
    /// Splits quantised codes that are `bits` wide into a plane of their low bits and a plane of
    /// their high bits. The high plane is empty if `bits` is a power of two.
    #[inline(always)]
    pub const fn both(bits: usize) -> [Self; 2] {
        let low = 1 << bits.ilog2();
        [Self { width: low, first: 0 }, Self { width: bits - low, first: low }]
    }

    /// Where this plane's bits of quad number `quad` lie: the cache line within the chunk, and the
    /// bit of each byte at which they start. A quad is the codes (quantised weights) for four
    /// inputs.
    #[inline(always)]
    pub fn place(self, quad: usize) -> (usize, usize) {
        (self.first + quad * self.width / 8, quad * self.width % 8)
    }

    /// A mask of the bits of a weight's code that are stored in this plane.
    #[inline(always)]
    pub fn mask(self) -> u8 {
        (((1_u32 << self.width) - 1) << self.first) as u8
    }
}

impl Format {
    pub fn new(coding: Coding) -> Self {
        let groups = if coding.block > coding.group { coding.block / coding.group } else { 0 };
        let kinds = 1 + usize::from(coding.has_offsets);
        let scales_at = kinds * LANES * size_of::<f16>();
        let codes_at = scales_at + kinds * groups * LANES;
        let (zero, table) = match coding.levels {
            Levels::Around(zero) => (zero, None),
            Levels::Table(levels) => (128, Some(levels.map(|level| level as u8 ^ 128))),
        };
        Self {
            coding,
            scales_at,
            offsets_at: scales_at + groups * LANES,
            codes_at,
            block_bytes: codes_at + coding.block / CHUNK * coding.bits * LINE,
            zero: zero.into(),
            table,
        }
    }

    /// The size in bytes of a panel, which holds the weights of `LANES` outputs, if each output has
    /// `inputs` weights.
    pub fn panel_bytes(&self, inputs: usize) -> usize {
        inputs / self.coding.block * self.block_bytes
    }

    /// Whether each chunk of 32 inputs spans two groups of 16, each with its own scale.
    #[inline(always)]
    pub(super) fn is_split(&self) -> bool {
        self.coding.group < CHUNK
    }

    /// How many groups of a block have a scale of their own.
    #[inline(always)]
    pub(super) fn groups(&self) -> usize {
        (self.offsets_at - self.scales_at) / LANES
    }

    /// Writes `block` into `panel`, which holds the weights of one output in each vector lane. It
    /// becomes block number `index` of the output in lane `lane`.
    pub fn write(&self, panel: &mut [u8], lane: usize, index: usize, block: &Block) {
        let bytes = &mut panel[index * self.block_bytes..][..self.block_bytes];
        let (head, codes) = bytes.split_at_mut(self.codes_at);
        let kinds = [
            (block.scale, &block.scales, self.scales_at),
            (block.offset, &block.offsets, self.offsets_at),
        ];
        let kinds = &kinds[..1 + usize::from(self.coding.has_offsets)];
        for (kind, (whole, each, at)) in kinds.iter().enumerate() {
            head.as_chunks_mut().0[kind * LANES + lane] = whole.to_le_bytes();
            (0..self.groups())
                .for_each(|group| head[at + group * LANES + lane] = each[group] as u8);
        }
        let write = match self.coding.bits {
            2 => write_codes::<2>,
            3 => write_codes::<3>,
            4 => write_codes::<4>,
            5 => write_codes::<5>,
            6 => write_codes::<6>,
            _ => write_codes::<8>,
        };
        write(codes.as_chunks_mut().0, lane, &block.codes);
    }

    /// Fills `weights` with the dequantised weights of the output in vector lane `lane` of `panel`.
    pub fn read(&self, panel: &[u8], lane: usize, weights: &mut [f32]) {
        let Coding { block, group: length, bits, unit, has_offsets, .. } = self.coding;
        for (bytes, weights) in panel.chunks(self.block_bytes).zip(weights.chunks_mut(block)) {
            let whole = |kind: usize| f16::from_le_bytes(bytes.as_chunks().0[kind * LANES + lane]);
            for (group, weights) in weights.chunks_mut(length).enumerate() {
                let own = |at: usize| match self.groups() {
                    0 => 1.0,
                    _ => f32::from(bytes[at + group * LANES + lane] as i8),
                };
                let scale = unit * whole(0).to_f32() * own(self.scales_at);
                let offset =
                    if has_offsets { whole(1).to_f32() * own(self.offsets_at) } else { 0.0 };
                for (input, weight) in (group * length..).zip(weights) {
                    let chunk = &bytes[self.codes_at + input / CHUNK * bits * LINE..];
                    *weight =
                        self.coding.number(scale, offset, code(chunk, bits, lane, input % CHUNK));
                }
            }
        }
    }
}

fn write_codes<const BITS: usize>(words: &mut [[u8; 4]], lane: usize, codes: &[u8]) {
    for (words, codes) in words.chunks_exact_mut(BITS * LANES).zip(codes.as_chunks::<CHUNK>().0) {
        let mut lines = [0; BITS];
        for (quad, codes) in codes.as_chunks::<4>().0.iter().enumerate() {
            // `BYTE_OF` maps each of four inputs to the byte that holds its code. It is its own
            // inverse, so it also gives the input for each byte.
            let word = u32::from_le_bytes(BYTE_OF.map(|input| codes[input]));
            for plane in Plane::both(BITS).into_iter().filter(|plane| plane.width > 0) {
                let (line, bit) = plane.place(quad);
                lines[line] |= (word & u32::from_le_bytes([plane.mask(); 4])) >> plane.first << bit;
            }
        }
        (0..BITS).for_each(|line| words[line * LANES + lane] = lines[line].to_le_bytes());
    }
}

/// Extracts one weight's code from the bytes of a `chunk`: the weight for `input` and for the
/// output in vector lane `lane`.
fn code(chunk: &[u8], bits: usize, lane: usize, input: usize) -> u8 {
    Plane::both(bits).into_iter().filter(|plane| plane.width > 0).fold(0, |code, plane| {
        let (line, bit) = plane.place(input / 4);
        let byte = chunk[line * LINE + 4 * lane + BYTE_OF[input % 4]];
        code | byte >> bit << plane.first & plane.mask()
    })
}
