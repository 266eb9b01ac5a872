//! Unpacks quantised weights into vectors: their codes (the small whole numbers that stand for
//! them) and their scales. It works on a panel, which holds the weights of one output in each
//! vector lane.

#![allow(unsafe_op_in_unsafe_fn, reason = "every call needs just what `unpack` is promised")]

use super::format::{Format, LINE, Plane, QUADS};
use super::{CHUNK, Extent};
use crate::kernels::tile::Simd;
use crate::kernels::{LANES, TILE, prefetch};

/// Says what [`unpack`] prefetches: the bytes that lie `distance` ahead of those that it reads, as if the
/// strip at `next` came straight after the current one, which ends at `end`.
#[derive(Clone, Copy)]
pub struct Lookahead {
    pub distance: usize,
    pub end: *const u8,
    pub next: *const u8,
}

impl Lookahead {
    #[inline(always)]
    fn of(self, address: *const u8) -> *const u8 {
        let ahead = address.wrapping_add(self.distance);
        ahead.addr().checked_sub(self.end.addr()).map_or(ahead, |past| self.next.wrapping_add(past))
    }
}

/// The vector operations that the integer matmul needs from an instruction set. In this trait, a
/// lane is a vector lane.
///
/// # Safety
///
/// The methods need a processor that has the instruction set, and pointers that are valid for what
/// they read. Numbers in memory are little-endian, at any alignment.
pub trait Integers: Simd {
    /// One cache line of data: two 16-bit numbers for each vector lane.
    type Pairs: Copy;
    /// A 32-bit sum for each vector lane. The type must be plain numbers, for which all-zero bits
    /// are valid.
    type Totals: Copy;
    /// The most rows whose integer sums (`Totals`) fit in registers.
    const TALLEST: usize = TILE;
    /// Whether the `Totals` of two panels of weights fit in the registers at once, so that a kernel
    /// can multiply by both together.
    const TWO_PANELS: bool = false;

    /// Reads one cache line of data. The default implementation is right only on a little-endian
    /// processor.
    #[inline(always)]
    unsafe fn load_pairs(from: *const u8) -> Self::Pairs {
        from.cast::<Self::Pairs>().read_unaligned()
    }
    unsafe fn splat_pair(pair: [i16; 2]) -> Self::Pairs;
    unsafe fn and(a: Self::Pairs, b: Self::Pairs) -> Self::Pairs;
    unsafe fn or(a: Self::Pairs, b: Self::Pairs) -> Self::Pairs;
    /// Shifts each 16-bit number by `bits`, filling with zeros.
    unsafe fn left(pairs: Self::Pairs, bits: usize) -> Self::Pairs;
    unsafe fn right(pairs: Self::Pairs, bits: usize) -> Self::Pairs;
    /// Replaces each byte, which is below 16, with that entry of `table`.
    unsafe fn look_up(table: &[u8; 16], pairs: Self::Pairs) -> Self::Pairs;

    #[inline(always)]
    unsafe fn zeros() -> Self::Totals {
        std::mem::zeroed()
    }
    /// In each vector lane, adds `a[0] * b[0] + a[1] * b[1]` to the total.
    unsafe fn add_pairs(totals: Self::Totals, a: Self::Pairs, b: Self::Pairs) -> Self::Totals;
    /// [`add_pairs`](Self::add_pairs) for one of many totals that are kept at once. It stops the
    /// compiler from reordering the sums into trees, which need more registers than there are.
    #[inline(always)]
    unsafe fn add_in_order(totals: Self::Totals, a: Self::Pairs, b: Self::Pairs) -> Self::Totals {
        Self::add_pairs(totals, a, b)
    }

    unsafe fn widen_totals(totals: Self::Totals) -> Self::Vector;
    /// Reads an f16 for each vector lane.
    unsafe fn widen_halves(from: *const u8) -> Self::Vector;
    /// Reads an i8 for each vector lane.
    unsafe fn widen_bytes(from: *const u8) -> Self::Vector;
    unsafe fn times(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a * b + c`, in f32. The default is right only if [`Simd::add_product`] takes f32 too.
    #[inline(always)]
    unsafe fn times_plus(a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector {
        Self::add_product(c, a, b)
    }
}

/// The numbers that turn the unpacked bytes of one group of quantised weights into their values:
/// `scale * byte - offset`.
pub struct Scales<S: Simd> {
    pub scale: S::Vector,
    pub offset: S::Vector,
}

/// Receives what [`unpack`] unpacks. Chunks are counted from the start of the bytes that it was
/// given.
pub(super) trait Sink<S: Integers> {
    /// Receives the weights for pair number `pair` of a chunk's inputs, as unsigned bytes widened
    /// to 16 bits.
    unsafe fn pair(&mut self, chunk: usize, pair: usize, bytes: S::Pairs);
    /// Receives the scale and offset of a group of weights, after `pair` has received all of the
    /// group's weights.
    unsafe fn group(&mut self, chunk: usize, extent: Extent, scales: Scales<S>);
}

/// Unpacks all of `blocks`, which are in `format`, and hands the results to `sink`.
///
/// # Safety
///
/// The processor must support the instruction set `S`, and `sink` must have room for every chunk in
/// `blocks`.
#[inline(always)]
pub(super) unsafe fn unpack<S: Integers>(
    format: &Format,
    blocks: &[u8],
    lookahead: Lookahead,
    sink: &mut impl Sink<S>,
) {
    match (format.coding.bits, format.table) {
        (4, Some(_)) => unpack_as::<S, 4, true>(format, blocks, lookahead, sink),
        (2, _) => unpack_as::<S, 2, false>(format, blocks, lookahead, sink),
        (3, _) => unpack_as::<S, 3, false>(format, blocks, lookahead, sink),
        (4, _) => unpack_as::<S, 4, false>(format, blocks, lookahead, sink),
        (5, _) => unpack_as::<S, 5, false>(format, blocks, lookahead, sink),
        (6, _) => unpack_as::<S, 6, false>(format, blocks, lookahead, sink),
        (8, _) => unpack_as::<S, 8, false>(format, blocks, lookahead, sink),
        (bits, _) => unreachable!("no dtype has codes of {bits} bits"),
    }
}

#[inline(always)]
unsafe fn unpack_as<S: Integers, const BITS: usize, const TABLE: bool>(
    format: &Format,
    blocks: &[u8],
    lookahead: Lookahead,
    sink: &mut impl Sink<S>,
) {
    let (table, chunks) = (format.table.unwrap_or_default(), format.coding.block / CHUNK);
    let (table, split) = (TABLE.then_some(&table), format.is_split());
    let mut chunk = 0_usize;
    for block in blocks.chunks_exact(format.block_bytes) {
        let (block, mut group) = (block.as_ptr(), 0_usize);
        let (ahead, mut head) = (lookahead.of(block), 0);
        while head < format.codes_at {
            prefetch(ahead.wrapping_add(head));
            head += LINE;
        }
        let whole = block_scales::<S>(format, block);
        let mut codes = block.add(format.codes_at);
        let apart = ahead.addr().wrapping_sub(block.addr());
        for _ in 0..chunks {
            for line in 0..BITS {
                prefetch(codes.wrapping_add(apart).wrapping_add(line * LINE));
            }
            half::<S, BITS, 0>(codes, table, chunk, sink);
            if split {
                sink.group(chunk, Extent::FirstHalf, group_scales(format, block, &whole, group));
                group = group.wrapping_add(1);
            }
            half::<S, BITS, 1>(codes, table, chunk, sink);
            let extent = if split { Extent::SecondHalf } else { Extent::Whole };
            sink.group(chunk, extent, group_scales(format, block, &whole, group));
            (group, chunk) = (group.wrapping_add(1), chunk.wrapping_add(1));
            codes = codes.add(BITS * LINE);
        }
    }
}

/// Unpacks the quantised weights for one half of a chunk, which is `CHUNK` consecutive inputs, and
/// passes them to `sink`.
#[inline(always)]
unsafe fn half<S: Integers, const BITS: usize, const HALF: usize>(
    codes: *const u8,
    table: Option<&[u8; 16]>,
    chunk: usize,
    sink: &mut impl Sink<S>,
) {
    let [low, high] = const { Plane::both(BITS) };
    for quad in HALF * QUADS / 2..(HALF + 1) * QUADS / 2 {
        let mut bytes = bits::<S>(codes, low, quad);
        if high.width > 0 {
            bytes = S::or(bytes, bits::<S>(codes, high, quad));
        }
        if let Some(table) = table {
            bytes = S::look_up(table, bytes);
        }
        sink.pair(chunk, 2 * quad, S::and(bytes, S::splat_pair([0xff; 2])));
        sink.pair(chunk, 2 * quad + 1, S::right(bytes, 8));
    }
}

/// Extracts the bits that `plane` holds of one quad, which is the codes (quantised weights) for
/// four inputs. Each code gets a byte, with those bits shifted to their position in the code.
#[inline(always)]
unsafe fn bits<S: Integers>(codes: *const u8, plane: Plane, quad: usize) -> S::Pairs {
    let (line, bit) = plane.place(quad);
    let line = S::load_pairs(codes.add(line * LINE));
    let moved = match bit.checked_sub(plane.first) {
        Some(down) => S::right(line, down),
        None => S::left(line, plane.first - bit),
    };
    S::and(moved, S::splat_pair([i16::from_le_bytes([plane.mask(); 2]); 2]))
}

/// Reads a quantised block's scale and offset. A dtype that stores no offsets centres its codes on
/// a zero point, so its offset is that zero point times the scale.
#[inline(always)]
unsafe fn block_scales<S: Integers>(format: &Format, block: *const u8) -> Scales<S> {
    let scale = S::times(S::widen_halves(block), S::splat(format.coding.unit));
    let offset = match format.coding.has_offsets {
        true => S::widen_halves(block.add(2 * LANES)),
        false => S::times(scale, S::splat(format.zero)),
    };
    Scales { scale, offset }
}

#[inline(always)]
unsafe fn group_scales<S: Integers>(
    format: &Format,
    block: *const u8,
    &Scales { scale, offset }: &Scales<S>,
    group: usize,
) -> Scales<S> {
    if format.scales_at == format.offsets_at {
        return Scales { scale, offset };
    }
    let entries = block.add(group.wrapping_mul(LANES));
    let own_scale = S::widen_bytes(entries.add(format.scales_at));
    let own_offset = match format.coding.has_offsets {
        true => S::widen_bytes(entries.add(format.offsets_at)),
        false => own_scale,
    };
    Scales { scale: S::times(scale, own_scale), offset: S::times(offset, own_offset) }
}
