//! The few inner loops that are compiled once for each instruction set, behind a safe interface.

mod coded;
mod delta;
mod dot;
mod exp;
mod portable;
mod tile;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use half::bf16;
use laneway_device::host::Runs;

pub use self::coded::{BATCH, BatchSums, CHUNK, Chunk, Coded, Format};
pub use self::delta::DeltaRows;
pub use self::dot::Dots;
pub use self::exp::Softmax;
pub use self::tile::Tile;
use crate::Isa;

/// How many of a matrix's outputs one panel holds the weights of: one for each vector lane.
pub const LANES: usize = 16;
/// How many panels make a strip. A panel is the weights of `LANES` outputs, and a strip is the unit
/// of weights in one of the thread pool's tasks.
pub const PANELS: usize = 4;
/// How many of a matrix's outputs have their weights in one strip, the unit of weights in one task.
pub const STRIP: usize = PANELS * LANES;
/// The most rows that a kernel multiplies at once, as one tile. All of a tile's sums stay in
/// registers during the product.
pub const TILE: usize = 6;

/// One cache line of a panel of weights. For each of the panel's `LANES` outputs, it holds the
/// weights for two consecutive inputs.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Line(pub [[bf16; 2]; LANES]);

/// `count` panels, each the bf16 weights of `LANES` outputs, which start `stride` cache lines
/// apart. Each panel has `pairs` lines, one for each pair of inputs.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    pub lines: &'a [Line],
    pub count: usize,
    pub pairs: usize,
    pub stride: usize,
}

/// Memory that a matmul prefetches as it goes: `step` more bytes for each cache line of weights
/// that it reads.
#[derive(Clone, Copy)]
pub struct Ahead {
    start: *const u8,
    step: usize,
}

impl Ahead {
    /// Prefetches one of `tiles` equal parts of each of `panels`, while tile (set of rows) number
    /// `tile` is multiplied. Once every tile has prefetched its part, all of these weights are in
    /// the processor's cache.
    pub fn share_of(panels: Panels<'_>, tile: usize, tiles: usize) -> Self {
        let step = size_of::<Line>().div_ceil(tiles);
        let skipped = tile * panels.pairs * size_of::<Line>() / tiles;
        Self { start: panels.lines.as_ptr().cast::<u8>().wrapping_add(skipped), step }
    }

    /// Prefetches six cache lines ahead within the `panels` of weights that are being read. On Zen
    /// 3, both a shorter and a longer distance are slower.
    pub fn within(panels: Panels<'_>) -> Self {
        Self { start: panels.lines.as_ptr().wrapping_add(6).cast(), step: size_of::<Line>() }
    }
}

type MultiplyCoded = unsafe fn(&[&[Chunk]], Coded<'_>, *const u8, &mut [[f32; STRIP]]);
type Weigh = unsafe fn(&mut Softmax, &mut [f32; STRIP], usize, f32, &mut [f32]);

/// One instruction set's kernels. [`Kernels::of`] makes a value only if the processor can run them.
pub struct Kernels {
    /// How many numbers one 32-bit word of an operand holds: one f32 or two bf16.
    per_word: usize,
    multiply: unsafe fn(&mut Tile),
    multiply_coded: MultiplyCoded,
    round: unsafe fn(&[f32], &mut [Chunk]),
    narrow: unsafe fn(&[f32], &mut [f32]),
    gate: unsafe fn(&mut [f32; STRIP]),
    gelu: unsafe fn(&mut [f32; STRIP]),
    widen: unsafe fn(&[f32], usize, &mut [f32]),
    silu: unsafe fn(&mut [f32]),
    sigmoid: unsafe fn(&mut [f32]),
    add_products: unsafe fn(&[f32], &[f32], &mut [f32]),
    delta_rule: unsafe fn(&mut [f32], &mut DeltaRows<'_>),
    weigh: Weigh,
    dots: unsafe fn(Runs<'_>, &[f32], &mut [f32], &mut [f32]),
}

/// Compiles the kernels for a [`tile::Simd`], with the given attributes.
macro_rules! compile {
    ($simd:ty $(, #[$features:meta])?) => {{
        use $crate::kernels::{Chunk, Coded, Kernels, Runs, STRIP, Softmax, coded, delta, dot, exp, tile};
        const PER_WORD: usize = 2 / <$simd as tile::Simd>::STEPS;
        $(#[$features])?
        unsafe fn multiply(tile: &mut tile::Tile) {
            // SAFETY: the caller guarantees that the tile's sizes are right, and that the processor
            // has this instruction set.
            unsafe { tile::multiply::<$simd>(tile) }
        }
        $(#[$features])?
        unsafe fn multiply_coded(
            rows: &[&[Chunk]],
            strip: Coded<'_>,
            next: *const u8,
            sums: &mut [[f32; STRIP]],
        ) {
            // SAFETY: the caller guarantees that the rows and sums fit the strip, and that the
            // processor has this instruction set.
            unsafe { coded::product::multiply::<$simd>(rows, strip, next, sums) }
        }
        $(#[$features])?
        fn round(words: &[f32], chunks: &mut [Chunk]) {
            coded::round::<$simd>(words, chunks)
        }
        $(#[$features])?
        unsafe fn narrow(numbers: &[f32], words: &mut [f32]) {
            // SAFETY: the caller guarantees that the processor has this instruction set.
            unsafe { <$simd as tile::Simd>::narrow(numbers, words) }
        }
        $(#[$features])?
        fn gate(strip: &mut [f32; STRIP]) {
            exp::gate::<$simd>(strip)
        }
        $(#[$features])?
        fn gelu(strip: &mut [f32; STRIP]) {
            exp::gelu::<$simd>(strip)
        }
        $(#[$features])?
        fn widen(words: &[f32], at: usize, numbers: &mut [f32]) {
            $crate::kernels::widen(PER_WORD, words, at, numbers)
        }
        $(#[$features])?
        fn silu(numbers: &mut [f32]) {
            exp::silu::<$simd>(numbers)
        }
        $(#[$features])?
        fn sigmoid(numbers: &mut [f32]) {
            exp::sigmoid::<$simd>(numbers)
        }
        $(#[$features])?
        fn add_products(a: &[f32], b: &[f32], sums: &mut [f32]) {
            for (sum, (&a, &b)) in sums.iter_mut().zip(a.iter().zip(b)) {
                *sum = exp::mul_add::<$simd>(a, b, *sum);
            }
        }
        $(#[$features])?
        fn delta_rule(matrix: &mut [f32], rows: &mut delta::DeltaRows<'_>) {
            delta::delta_rule::<$simd>(matrix, rows)
        }
        $(#[$features])?
        unsafe fn weigh(
            softmax: &mut Softmax,
            scores: &mut [f32; STRIP],
            visible: usize,
            scale: f32,
            sums: &mut [f32],
        ) {
            let weights = softmax.weigh::<$simd>(scores, visible, scale, sums);
            // SAFETY: the caller guarantees that the processor has this instruction set.
            unsafe { <$simd as tile::Simd>::narrow(&weights, scores) }
        }
        $(#[$features])?
        fn dots(weights: Runs<'_>, x: &[f32], widened: &mut [f32], sums: &mut [f32]) {
            dot::dots(weights, x, widened, sums)
        }
        Kernels {
            per_word: PER_WORD,
            multiply,
            multiply_coded,
            round,
            narrow,
            gate,
            gelu,
            widen,
            silu,
            sigmoid,
            add_products,
            delta_rule,
            weigh,
            dots,
        }
    }};
}
#[cfg(target_arch = "x86_64")]
use compile;

impl Kernels {
    /// The kernels for `isa`, if this processor has it.
    pub fn of(isa: Isa) -> Option<Self> {
        match isa {
            Isa::Portable => Some(compile!(portable::Portable)),
            #[cfg(target_arch = "x86_64")]
            _ => x86::kernels(isa),
            #[cfg(not(target_arch = "x86_64"))]
            _ => None,
        }
    }

    /// The range of words in an operand's row that holds the range of `numbers`, which must start
    /// at an even index.
    pub fn words(&self, numbers: Range<usize>) -> Range<usize> {
        if self.per_word == 1 { numbers } else { numbers.start / 2..numbers.end.div_ceil(2) }
    }

    /// Multiplies up to [`TILE`] rows of an operand by each of the tile's panels, which hold the
    /// weights of 16 outputs each.
    #[inline]
    pub fn multiply(&self, mut tile: Tile<'_>) {
        let Tile { rows, panels, stride, .. } = tile;
        let (height, words) = (rows.len(), self.words(0..2 * panels.pairs).end);
        assert!((1..=TILE).contains(&height) && rows.iter().all(|row| row.len() >= words));
        assert!(panels.count > 0);
        assert!((panels.count - 1) * panels.stride + panels.pairs <= panels.lines.len());
        assert!((height - 1) * stride + panels.count * LANES <= tile.out.len());
        // SAFETY: the tile's bounds were just checked, and `Kernels::of` checked that the processor
        // has the instruction set.
        unsafe { (self.multiply)(&mut tile) }
    }

    /// Stores `numbers` at the start of `words` in an operand's format, which is f32 or bf16
    /// depending on the instruction set.
    pub fn narrow(&self, numbers: &[f32], words: &mut [f32]) {
        // SAFETY: `Kernels::of` checked that the processor has the instruction set.
        unsafe { (self.narrow)(numbers, words) }
    }

    /// Converts the start of an operand's `words` to f32, to fill `numbers`.
    pub fn widen(&self, words: &[f32], numbers: &mut [f32]) {
        self.read(words, 0, numbers);
    }

    /// Fills `numbers` from an operand's `words`, starting at the number with index `at`.
    pub fn read(&self, words: &[f32], at: usize, numbers: &mut [f32]) {
        // SAFETY: `Kernels::of` checked that the processor has the instruction set.
        unsafe { (self.widen)(words, at, numbers) }
    }

    /// The number with index `at` in an operand's `words`.
    pub fn number(&self, words: &[f32], at: usize) -> f32 {
        let mut number = [0.0];
        widen(self.per_word, words, at, &mut number);
        number[0]
    }

    /// Stores `numbers` in an operand's `words`, from the number with index `at` on. Unlike
    /// [`narrow`](Self::narrow), it changes no other number, even one in the same word.
    pub fn write(&self, numbers: &[f32], words: &mut [f32], at: usize) {
        if self.per_word == 1 || (at | numbers.len()).is_multiple_of(2) {
            return self.narrow(numbers, &mut words[self.words(at..at + numbers.len())]);
        }
        let halves = &mut bytemuck::cast_slice_mut(words)[at..];
        halves.iter_mut().zip(numbers).for_each(|(half, &number)| *half = bf16::from_f32(number));
    }

    /// Replaces each number `x` with `x * sigmoid(x)`.
    pub fn silu(&self, numbers: &mut [f32]) {
        // SAFETY: `Kernels::of` checked that the processor has the instruction set.
        unsafe { (self.silu)(numbers) }
    }

    /// Replaces each number with its sigmoid.
    pub fn sigmoid(&self, numbers: &mut [f32]) {
        // SAFETY: `Kernels::of` checked that the processor has the instruction set.
        unsafe { (self.sigmoid)(numbers) }
    }

    /// `sums += a * b`, number by number.
    pub fn add_products(&self, a: &[f32], b: &[f32], sums: &mut [f32]) {
        // SAFETY: `Kernels::of` checked that the processor has the instruction set.
        unsafe { (self.add_products)(a, b, sums) }
    }

    /// Takes at least one row through one head's `matrix` of a
    /// [delta rule](laneway_device::Op::DeltaRule).
    pub fn delta_rule(&self, matrix: &mut [f32], rows: &mut DeltaRows<'_>) {
        // SAFETY: `Kernels::of` checked that the processor has the instruction set.
        unsafe { (self.delta_rule)(matrix, rows) }
    }

    /// Replaces each gate in the first half of `strip` with `silu(gate) * up`, where the ups are
    /// the second half.
    pub fn gate(&self, strip: &mut [f32; STRIP]) {
        // SAFETY: `Kernels::of` checked that the processor has the instruction set.
        unsafe { (self.gate)(strip) }
    }

    /// Applies [GELU](laneway_device::Activation::Gelu) to each number.
    pub fn gelu(&self, strip: &mut [f32; STRIP]) {
        // SAFETY: `Kernels::of` checked that the processor has the instruction set.
        unsafe { (self.gelu)(strip) }
    }

    /// Adds a page's first `visible` attention scores to a running softmax, and replaces `scores`
    /// with their weights, in an operand's form. If the highest score has risen, it rescales
    /// `sums`, which are the weighted values so far.
    pub fn weigh(
        &self,
        softmax: &mut Softmax,
        scores: &mut [f32; STRIP],
        visible: usize,
        scale: f32,
        sums: &mut [f32],
    ) {
        // SAFETY: `Kernels::of` checked that the processor has the instruction set.
        unsafe { (self.weigh)(softmax, scores, visible, scale, sums) }
    }
}

#[inline(always)]
fn widen(per_word: usize, words: &[f32], at: usize, numbers: &mut [f32]) {
    if per_word == 1 {
        return numbers.copy_from_slice(&words[at..][..numbers.len()]);
    }
    for (number, &bits) in numbers.iter_mut().zip(&bytemuck::cast_slice::<_, u16>(words)[at..]) {
        *number = f32::from_bits(u32::from(bits) << 16);
    }
}

/// Hints that `address`, which need not be valid, will be read.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
}

/// Cuts `rows` into the fewest ranges of at most `tallest` rows. They all have about the same
/// height, because a tile of few rows is slow.
#[inline]
pub fn tiles(rows: Range<usize>, tallest: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
    let count = rows.len().div_ceil(tallest);
    let (height, taller) = (rows.len() / count.max(1), rows.len() % count.max(1));
    let start = move |tile: usize| rows.start + tile * height + tile.min(taller);
    (0..count).map(move |tile| start(tile)..start(tile + 1))
}
