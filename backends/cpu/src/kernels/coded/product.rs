//! Multiplies rows by a strip, the quantised weights of `STRIP` outputs. A single row is multiplied
//! by the weights' codes as they are unpacked. For several rows, a segment of the weights is
//! unpacked once into a buffer, and all the rows are multiplied by that buffer.

#![allow(unsafe_op_in_unsafe_fn, reason = "every call needs just what `multiply` is promised")]

use std::hint::black_box;
use std::mem::MaybeUninit;

use laneway_device::quantised::LONGEST_BLOCK;

use super::unpack::{Integers, Lookahead, Scales, Sink, unpack};
use super::{CHUNK, Chunk, Coded, Extent, PAIRS, Panel};
use crate::kernels::{LANES, PANELS, STRIP, tiles};

/// How many chunks of `CHUNK` inputs a [`Segment`] holds: enough for whole quantised blocks of any
/// dtype, and few enough for the first-level cache.
const SEGMENT: usize = LONGEST_BLOCK / CHUNK;

/// How many bytes ahead the weights are prefetched for a single row. On Zen 5, 2,048 is a tenth slower.
const SINGLE_ROW_AHEAD: usize = 6144;

/// The unpacked weights of one panel (`LANES` outputs of a matrix), for up to `SEGMENT` consecutive
/// `Chunk`s of inputs.
struct Segment<S: Integers> {
    pairs: [[MaybeUninit<S::Pairs>; PAIRS]; SEGMENT],
    /// For each `Chunk` of inputs, the scales of the group of weights that starts in each half of
    /// that `Chunk`.
    scales: [[MaybeUninit<Scales<S>>; 2]; SEGMENT],
}

impl<S: Integers> Segment<S> {
    const EMPTY: Self = Self {
        pairs: [const { [const { MaybeUninit::uninit() }; PAIRS] }; SEGMENT],
        scales: [const { [const { MaybeUninit::uninit() }; 2] }; SEGMENT],
    };
}

impl<S: Integers> Sink<S> for Segment<S> {
    #[inline(always)]
    unsafe fn pair(&mut self, chunk: usize, pair: usize, bytes: S::Pairs) {
        self.pairs[chunk][pair].write(bytes);
    }

    #[inline(always)]
    unsafe fn group(&mut self, chunk: usize, extent: Extent, scales: Scales<S>) {
        self.scales[chunk][extent as usize % 2].write(scales);
    }
}

/// The running product of a single row and a panel, which holds the weights of one output in each
/// vector lane.
struct SingleRow<'a, S: Integers> {
    row: &'a [Chunk],
    totals: S::Totals,
    sums: S::Vector,
}

impl<S: Integers> Sink<S> for SingleRow<'_, S> {
    #[inline(always)]
    unsafe fn pair(&mut self, chunk: usize, pair: usize, bytes: S::Pairs) {
        self.totals = S::add_pairs(self.totals, S::splat_pair(self.row[chunk].pairs[pair]), bytes);
    }

    #[inline(always)]
    unsafe fn group(&mut self, chunk: usize, extent: Extent, scales: Scales<S>) {
        self.sums = add_scaled(self.sums, self.totals, &scales, &self.row[chunk], extent);
        self.totals = S::zeros();
    }
}

/// Scales one group's whole-number `totals`, applies the group's offset, and adds the result to
/// `sums`.
#[inline(always)]
unsafe fn add_scaled<S: Integers>(
    sums: S::Vector,
    totals: S::Totals,
    scales: &Scales<S>,
    inputs: &Chunk,
    extent: Extent,
) -> S::Vector {
    let sums = S::times_plus(S::widen_totals(totals), scales.scale, sums);
    S::times_plus(S::splat(inputs.sums[extent as usize]), scales.offset, sums)
}

/// Adds the product of each of `rows` and `strip` to its `sums`, which start as zeros. Meanwhile it
/// prefetches the strip that starts at `next`.
///
/// # Safety
///
/// The processor must support the instruction set `S`, each row must be as long as the strip, and
/// `sums` must have an entry for each row.
#[inline(always)]
pub unsafe fn multiply<S: Integers>(
    rows: &[&[Chunk]],
    strip: Coded<'_>,
    next: *const u8,
    sums: &mut [[f32; STRIP]],
) {
    let (panels, start) = (strip.panels(), sums.as_mut_ptr().cast::<f32>());
    // Several rows unpack their weights in short bursts, which would wait for any prefetch that was made in
    // the same burst. So they prefetch a whole strip ahead.
    let (length, end) = (strip.bytes.len(), strip.bytes.as_ptr_range().end);
    let distance = if rows.len() == 1 { SINGLE_ROW_AHEAD.min(length) } else { length };
    let (lookahead, mut done) = (Lookahead { distance, end, next }, 0);
    while done < PANELS {
        let sums = start.add(done * LANES);
        done += match (rows, &panels[done..]) {
            (&[row], &[panel, ..]) => one_row::<S>(row, panel, lookahead, sums),
            (_, &[left, right, ..]) if S::TWO_PANELS && left.0.is_split() == right.0.is_split() => {
                several_rows::<S, 2>(rows, [left, right], lookahead, sums)
            }
            (_, rest) => several_rows::<S, 1>(rows, [rest[0]], lookahead, sums),
        };
    }
    for (row, sums) in rows.iter().zip(sums) {
        let unit = row[0].unit;
        sums.iter_mut().for_each(|sum| *sum *= unit);
    }
}

/// Multiplies a single row by one panel (the weights of `LANES` outputs). Returns how many panels
/// it has done, which is 1.
#[inline(always)]
unsafe fn one_row<S: Integers>(
    row: &[Chunk],
    (format, blocks): Panel<'_>,
    lookahead: Lookahead,
    sums: *mut f32,
) -> usize {
    let mut single = SingleRow::<S> { row, totals: S::zeros(), sums: S::splat(0.0) };
    unpack(format, blocks, lookahead, &mut single);
    S::store(sums, single.sums);
    1
}

/// Multiplies several rows by `WIDTH` panels of quantised weights, which must all have the same
/// number of weights per scale. Returns `WIDTH`.
#[inline(always)]
unsafe fn several_rows<S: Integers, const WIDTH: usize>(
    rows: &[&[Chunk]],
    panels: [Panel<'_>; WIDTH],
    lookahead: Lookahead,
    sums: *mut f32,
) -> usize {
    let mut segments = [const { Segment::<S>::EMPTY }; WIDTH];
    let (length, split) = (rows[0].len(), panels[0].0.is_split());
    for first in (0..length).step_by(SEGMENT) {
        let chunks = SEGMENT.min(length - first);
        for (segment, (format, blocks)) in segments.iter_mut().zip(panels) {
            let [start, end] = [first, first + chunks].map(|at| format.panel_bytes(at * CHUNK));
            unpack(format, &blocks[start..end], lookahead, segment);
        }
        for tile in tiles(0..rows.len(), S::TALLEST) {
            let sums = sums.add(tile.start * STRIP);
            let tile = Tile { segments: &segments, split, rows: &rows[tile], first, chunks, sums };
            match tile.rows.len() {
                2 => tile.add::<2>(),
                3 => tile.add::<3>(),
                4 => tile.add::<4>(),
                5 => tile.add::<5>(),
                6 => tile.add::<6>(),
                height => unreachable!("several rows were cut into a tile of {height}"),
            }
        }
    }
    WIDTH
}

/// A few rows and the unpacked weights to multiply them by. Each of `segments` holds the weights of
/// one panel (16 outputs) for `chunks` chunks of 32 inputs, starting at chunk number `first`.
struct Tile<'a, S: Integers, const WIDTH: usize> {
    segments: &'a [Segment<S>; WIDTH],
    /// Whether each chunk of 32 inputs spans two groups of weights, each with its own scale.
    split: bool,
    rows: &'a [&'a [Chunk]],
    first: usize,
    chunks: usize,
    /// Points at the first row's sums for these panels. Each further row's sums start `STRIP`
    /// numbers later.
    sums: *mut f32,
}

#[expect(clippy::needless_range_loop, reason = "the loops unroll, and the arrays become registers")]
impl<S: Integers, const WIDTH: usize> Tile<'_, S, WIDTH> {
    /// Adds the tile's products to its sums. The whole-number totals fill the registers, so the
    /// sums stay in memory.
    #[inline(always)]
    unsafe fn add<const HEIGHT: usize>(&self) {
        let mut rows = [std::ptr::null(); HEIGHT];
        for (start, row) in rows.iter_mut().zip(self.rows) {
            *start = row.as_ptr().add(self.first);
        }
        if self.split {
            for chunk in 0..self.chunks {
                self.add_group(&rows, chunk, Extent::FirstHalf);
                self.add_group(&rows, chunk, Extent::SecondHalf);
            }
        } else {
            for chunk in 0..self.chunks {
                self.add_group(&rows, chunk, Extent::Whole);
            }
        }
    }

    #[inline(always)]
    unsafe fn add_group<const HEIGHT: usize>(
        &self,
        rows: &[*const Chunk; HEIGHT],
        chunk: usize,
        extent: Extent,
    ) {
        let mut totals = [[S::zeros(); WIDTH]; HEIGHT];
        macro_rules! unroll {
            ($($pair:literal)*) => {$(
                if extent.pairs().contains(&$pair) {
                    self.add_pair(rows, chunk, $pair, &mut totals);
                }
            )*};
        }
        let sums = if S::TWO_PANELS {
            for pair in extent.pairs() {
                self.add_pair(rows, chunk, pair, &mut totals);
            }
            self.sums
        } else {
            // With few registers, the compiler needs two hints. The loop is unrolled explicitly,
            // because a rolled loop is slower. `black_box` stops the compiler from keeping the f32
            // `sums` in registers beside the integer `totals`, which would spill both.
            unroll!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
            black_box(self.sums)
        };
        for panel in 0..WIDTH {
            let scales = self.segments[panel].scales[chunk][extent as usize % 2].assume_init_read();
            for row in 0..HEIGHT {
                let (sums, inputs) =
                    (sums.add(row * STRIP + panel * LANES), &*rows[row].add(chunk));
                S::store(
                    sums,
                    add_scaled(S::load(sums), totals[row][panel], &scales, inputs, extent),
                );
            }
        }
    }

    #[inline(always)]
    unsafe fn add_pair<const HEIGHT: usize>(
        &self,
        rows: &[*const Chunk; HEIGHT],
        chunk: usize,
        pair: usize,
        totals: &mut [[S::Totals; WIDTH]; HEIGHT],
    ) {
        let bytes: [_; WIDTH] =
            std::array::from_fn(|at| self.segments[at].pairs[chunk][pair].assume_init());
        for row in 0..HEIGHT {
            let inputs = S::splat_pair((*rows[row].add(chunk)).pairs[pair]);
            for (totals, bytes) in totals[row].iter_mut().zip(bytes) {
                *totals = S::add_in_order(*totals, inputs, bytes);
            }
        }
    }
}
