//! Rows times a strip of codes. One row takes the codes as they are unpacked; several share a slab
//! that is unpacked once.

#![allow(unsafe_op_in_unsafe_fn, reason = "every call needs just what `multiply` is promised")]

use std::hint::black_box;
use std::mem::MaybeUninit;

use laneway_device::quantised::LONGEST_BLOCK;

use super::unpack::{Integers, Scales, Sink, walk};
use super::{CHUNK, Chunk, Coded, PAIRS, Panel, Part};
use crate::kernels::{LANES, PANELS, STRIP, tiles};

/// The chunks in a slab: whole blocks of any dtype, and few enough for the first-level cache.
const SLAB: usize = LONGEST_BLOCK / CHUNK;

/// Part of a panel, unpacked.
struct Slab<S: Integers> {
    pairs: [[MaybeUninit<S::Pairs>; PAIRS]; SLAB],
    /// For each chunk, those of the group that starts in each half.
    scales: [[MaybeUninit<Scales<S>>; 2]; SLAB],
}

impl<S: Integers> Slab<S> {
    const EMPTY: Self = Self {
        pairs: [const { [const { MaybeUninit::uninit() }; PAIRS] }; SLAB],
        scales: [const { [const { MaybeUninit::uninit() }; 2] }; SLAB],
    };
}

impl<S: Integers> Sink<S> for Slab<S> {
    #[inline(always)]
    unsafe fn pair(&mut self, chunk: usize, pair: usize, bytes: S::Pairs) {
        self.pairs[chunk][pair].write(bytes);
    }

    #[inline(always)]
    unsafe fn group(&mut self, chunk: usize, part: Part, scales: Scales<S>) {
        self.scales[chunk][part as usize % 2].write(scales);
    }
}

/// One row's product with a panel, so far.
struct Alone<'a, S: Integers> {
    row: &'a [Chunk],
    totals: S::Totals,
    sums: S::Vector,
}

impl<S: Integers> Sink<S> for Alone<'_, S> {
    #[inline(always)]
    unsafe fn pair(&mut self, chunk: usize, pair: usize, bytes: S::Pairs) {
        self.totals = S::add_pairs(self.totals, S::splat_pair(self.row[chunk].pairs[pair]), bytes);
    }

    #[inline(always)]
    unsafe fn group(&mut self, chunk: usize, part: Part, scales: Scales<S>) {
        self.sums = settle(self.sums, self.totals, &scales, &self.row[chunk], part);
        self.totals = S::zeros();
    }
}

/// Adds one group's `totals` to `sums`.
#[inline(always)]
unsafe fn settle<S: Integers>(
    sums: S::Vector,
    totals: S::Totals,
    scales: &Scales<S>,
    inputs: &Chunk,
    part: Part,
) -> S::Vector {
    let sums = S::times_plus(S::widen_totals(totals), scales.scale, sums);
    S::times_plus(S::splat(inputs.sums[part as usize]), scales.offset, sums)
}

/// Adds the product of each of `rows` and `strip` to its `sums`, which start as zeros.
///
/// # Safety
///
/// The processor has `S`, each row is as long as the strip, and each has sums.
#[inline(always)]
pub unsafe fn multiply<S: Integers>(
    rows: &[&[Chunk]],
    strip: Coded<'_>,
    sums: &mut [[f32; STRIP]],
) {
    let (panels, start) = (strip.panels(), sums.as_mut_ptr().cast::<f32>());
    let mut done = 0;
    while done < PANELS {
        let sums = start.add(done * LANES);
        done += match (rows, &panels[done..]) {
            (&[row], &[panel, ..]) => one_row::<S>(row, panel, sums),
            (_, &[left, right, ..]) if S::ABREAST && left.0.is_split() == right.0.is_split() => {
                several_rows::<S, 2>(rows, [left, right], sums)
            }
            (_, rest) => several_rows::<S, 1>(rows, [rest[0]], sums),
        };
    }
    for (row, sums) in rows.iter().zip(sums) {
        let unit = row[0].unit;
        sums.iter_mut().for_each(|sum| *sum *= unit);
    }
}

/// Multiplies by one panel, and returns 1.
#[inline(always)]
unsafe fn one_row<S: Integers>(
    row: &[Chunk],
    (format, blocks): Panel<'_>,
    sums: *mut f32,
) -> usize {
    let mut alone = Alone::<S> { row, totals: S::zeros(), sums: S::splat(0.0) };
    walk(format, blocks, &mut alone);
    S::store(sums, alone.sums);
    1
}

/// Multiplies by `WIDTH` panels whose groups are of one size, and returns `WIDTH`.
#[inline(always)]
unsafe fn several_rows<S: Integers, const WIDTH: usize>(
    rows: &[&[Chunk]],
    panels: [Panel<'_>; WIDTH],
    sums: *mut f32,
) -> usize {
    let mut slabs = [const { Slab::<S>::EMPTY }; WIDTH];
    let (length, split) = (rows[0].len(), panels[0].0.is_split());
    for first in (0..length).step_by(SLAB) {
        let chunks = SLAB.min(length - first);
        for (slab, (format, blocks)) in slabs.iter_mut().zip(panels) {
            let [start, end] = [first, first + chunks].map(|at| format.panel_bytes(at * CHUNK));
            walk(format, &blocks[start..end], slab);
        }
        for tile in tiles(rows.len(), S::TALLEST) {
            let sums = sums.add(tile.start * STRIP);
            let tile = Tile { slabs: &slabs, split, rows: &rows[tile], first, chunks, sums };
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

/// A few rows, and slabs that hold so many `chunks` of weights from the `first` on.
struct Tile<'a, S: Integers, const WIDTH: usize> {
    slabs: &'a [Slab<S>; WIDTH],
    /// Whether a chunk is two groups.
    split: bool,
    rows: &'a [&'a [Chunk]],
    first: usize,
    chunks: usize,
    /// The panels' sums for the first row. The next row's are a strip further on.
    sums: *mut f32,
}

#[expect(clippy::needless_range_loop, reason = "the loops unroll, and the arrays become registers")]
impl<S: Integers, const WIDTH: usize> Tile<'_, S, WIDTH> {
    /// The registers hold the totals, which leaves the sums in memory.
    #[inline(always)]
    unsafe fn add<const HEIGHT: usize>(&self) {
        let mut rows = [std::ptr::null(); HEIGHT];
        for (start, row) in rows.iter_mut().zip(self.rows) {
            *start = row.as_ptr().add(self.first);
        }
        if self.split {
            for chunk in 0..self.chunks {
                self.add_group(&rows, chunk, Part::FirstHalf);
                self.add_group(&rows, chunk, Part::SecondHalf);
            }
        } else {
            for chunk in 0..self.chunks {
                self.add_group(&rows, chunk, Part::Whole);
            }
        }
    }

    #[inline(always)]
    unsafe fn add_group<const HEIGHT: usize>(
        &self,
        rows: &[*const Chunk; HEIGHT],
        chunk: usize,
        part: Part,
    ) {
        let mut totals = [[S::zeros(); WIDTH]; HEIGHT];
        macro_rules! unroll {
            ($($pair:literal)*) => {$(
                if part.pairs().contains(&$pair) {
                    self.add_pair(rows, chunk, $pair, &mut totals);
                }
            )*};
        }
        let sums = if S::ABREAST {
            for pair in part.pairs() {
                self.add_pair(rows, chunk, pair, &mut totals);
            }
            self.sums
        } else {
            // With few registers, the compiler needs two hints. It would leave a loop rolled, which
            // is slower, and would keep the sums in registers beside the totals, and spill both.
            unroll!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
            black_box(self.sums)
        };
        for panel in 0..WIDTH {
            let scales = self.slabs[panel].scales[chunk][part as usize % 2].assume_init_read();
            for row in 0..HEIGHT {
                let (sums, inputs) =
                    (sums.add(row * STRIP + panel * LANES), &*rows[row].add(chunk));
                S::store(sums, settle(S::load(sums), totals[row][panel], &scales, inputs, part));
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
            std::array::from_fn(|at| self.slabs[at].pairs[chunk][pair].assume_init());
        for row in 0..HEIGHT {
            let inputs = S::splat_pair((*rows[row].add(chunk)).pairs[pair]);
            for (totals, bytes) in totals[row].iter_mut().zip(bytes) {
                *totals = S::add_in_order(*totals, inputs, bytes);
            }
        }
    }
}
