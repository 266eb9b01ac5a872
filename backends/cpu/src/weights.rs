//! Weights, packed straight from the checkpoint's bytes into the layout that the matmul kernels
//! read. A panel is the weights of 16 outputs, and a strip is four panels.

use std::ops::Range;

use half::{bf16, f16};
use laneway_device::{Bytes, Dtype, ExpertShape, Result, Tensor, check};

use crate::kernels::{Coded, Format, LANES, Line, PANELS, Panels, STRIP};
use crate::memory::{Disjoint, Heap, Memory};
use crate::pool::Pool;

/// How many outputs one strip of a gated matrix has. The first half of the strip holds their gate
/// weights, and the second half their up weights.
const GATED_STRIP: usize = STRIP / 2;

/// One or more matrices of one size, cut into strips and padded with zeros.
pub struct Matrix {
    lines: Memory<Line>,
    /// The format of each quantised dtype that occurs in the matrices.
    formats: Vec<(Dtype, Format)>,
    /// The layout of each strip of each matrix.
    layouts: Vec<StripLayout>,
    /// The outputs and inputs of one matrix.
    pub(crate) size: (usize, usize),
    /// How many strips one matrix is cut into. A strip is the weights of `per_strip` consecutive
    /// outputs.
    pub(crate) strips: usize,
    /// How many outputs a strip has: [`STRIP`], or [`GATED_STRIP`] in a gated matrix.
    per_strip: usize,
}

/// Which of a matrix's cache lines hold one strip (a group of consecutive outputs' weights), and in
/// what format.
#[derive(Clone)]
struct StripLayout {
    lines: Range<usize>,
    /// If the strip is quantised, the index in the matrix's `formats` for each of its panels. A
    /// panel is the weights of 16 outputs, and a strip is four panels.
    formats: Option<[u8; PANELS]>,
}

/// The weights of [`STRIP`] outputs. A strip stays quantised if each of its panels comes from a
/// single quantised dtype. Otherwise it is converted to bf16.
#[derive(Clone, Copy)]
pub enum Strip<'a> {
    Bf16(Panels<'a>),
    Coded(Coded<'a>),
}

/// One layer's experts.
pub struct Experts {
    pub(crate) count: usize,
    pub(crate) gated: Matrix,
    pub(crate) down: Matrix,
}

impl Experts {
    pub(crate) fn pack(packer: (&Heap, &Pool), experts: &[[Tensor<'_>; 3]]) -> Result<Self> {
        let (count, (inner, width)) = (experts.len(), check::experts(experts)?);
        let pair = |i: usize| [experts[i][0], experts[i][1]];
        let gated = Matrix::pack_gated(packer, count, (inner, width), pair)?;
        let down = Matrix::pack(packer, count, (width, inner), |i| &experts[i][2..])?;
        Ok(Self { count, gated, down })
    }

    /// The most bytes that one expert takes once it is packed.
    pub(crate) fn size_of_one(shape: ExpertShape, [gate, up, down]: [Dtype; 3]) -> usize {
        let strip = |inputs, [first, last]: [Dtype; 2]| {
            let dtypes = panel_dtypes(|place| Some(if place < STRIP / 2 { first } else { last }));
            StripLayout::new(0, inputs, dtypes, &mut Vec::new()).lines.len() * size_of::<Line>()
        };
        // The last strip of a gated matrix may have empty panels (groups of 16 outputs), which take
        // the gate matrix's dtype.
        let gated = strip(shape.width, [gate, up]).max(strip(shape.width, [gate; 2]));
        shape.inner.div_ceil(GATED_STRIP) * gated
            + shape.width.div_ceil(STRIP) * strip(shape.inner, [down; 2])
    }

    pub(crate) fn copy_to(&self, heap: &Heap) -> Result<Self> {
        let (gated, down) = (self.gated.copy_to(heap)?, self.down.copy_to(heap)?);
        Ok(Self { count: self.count, gated, down })
    }
}

impl Matrix {
    /// Packs `count` matrices. Matrix `i` has the rows of `tensors(i)`, one tensor after another.
    pub(crate) fn pack<'a, 'b: 'a>(
        packer: (&Heap, &Pool),
        count: usize,
        size: (usize, usize),
        tensors: impl Fn(usize) -> &'a [Tensor<'b>] + Sync,
    ) -> Result<Self> {
        Self::fill(packer, count, size, STRIP, &|matrix, strip, place| {
            let mut row = strip * STRIP + place;
            for tensor in tensors(matrix) {
                if row < tensor.rows() {
                    return Some(tensor.slice(row..row + 1));
                }
                row -= tensor.rows();
            }
            None
        })
    }

    /// Packs `count` pairs of a gate matrix and an up matrix, each of `size`, as gated matrices.
    pub(crate) fn pack_gated<'a>(
        packer: (&Heap, &Pool),
        count: usize,
        size: (usize, usize),
        pair: impl Fn(usize) -> [Tensor<'a>; 2] + Sync,
    ) -> Result<Self> {
        Self::fill(packer, count, size, GATED_STRIP, &|matrix, strip, place| {
            let row = strip * GATED_STRIP + place % GATED_STRIP;
            (row < size.0).then(|| pair(matrix)[place / GATED_STRIP].slice(row..row + 1))
        })
    }

    /// Allocates and fills the strips. `source(matrix, strip, place)` gives the row of weights for
    /// that place in that strip, or `None` for padding.
    fn fill<'a>(
        (heap, pool): (&Heap, &Pool),
        count: usize,
        size: (usize, usize),
        per_strip: usize,
        source: &(dyn Fn(usize, usize, usize) -> Option<Tensor<'a>> + Sync),
    ) -> Result<Self> {
        let strips = size.0.div_ceil(per_strip);
        let row = |strip: usize, place: usize| source(strip / strips, strip % strips, place);
        let (mut formats, mut layouts, mut end) = (Vec::new(), Vec::new(), 0);
        for strip in 0..count * strips {
            let dtypes = panel_dtypes(|place| Some(row(strip, place)?.dtype()));
            let layout = StripLayout::new(end, size.1, dtypes, &mut formats);
            end = layout.lines.end;
            layouts.push(layout);
        }

        let mut lines = heap.dense("weights", &[end])?.huge();
        let all = Disjoint::new(&mut lines, end);
        pool.run(layouts.len(), |strip, _| {
            // SAFETY: each task writes only its own strip of the packed weights, and strips don't
            // overlap.
            let lines = unsafe { all.part(0, layouts[strip].lines.clone()) };
            let rows = |panel| (0..LANES).map_while(move |lane| row(strip, panel * LANES + lane));
            let Some(indices) = layouts[strip].formats else {
                for (panel, lines) in lines.chunks_mut(size.1.div_ceil(2)).enumerate() {
                    rows(panel).enumerate().for_each(|(lane, row)| fill_bf16(lines, lane, row));
                }
                return;
            };
            let mut rest: &mut [u8] = bytemuck::cast_slice_mut(lines);
            for (panel, index) in indices.into_iter().enumerate() {
                let (format, bytes) = (&formats[usize::from(index)].1, rest);
                let (bytes, after) = bytes.split_at_mut(format.panel_bytes(size.1));
                for (lane, row) in rows(panel).enumerate() {
                    row.each_block(|index, block| format.write(bytes, lane, index, block));
                }
                rest = after;
            }
        });
        Ok(Self { lines, formats, layouts, size, strips, per_strip })
    }

    fn copy_to(&self, heap: &Heap) -> Result<Self> {
        let mut lines = heap.dense("weights", &[self.lines.len()])?;
        lines.copy_from_slice(&self.lines);
        Ok(Self { lines, formats: self.formats.clone(), layouts: self.layouts.clone(), ..*self })
    }

    /// Whether the matrix is gated. Each of its strips (one task's share of the weights) is then
    /// half gate weights and half up weights.
    pub(crate) fn is_gated(&self) -> bool {
        self.per_strip == GATED_STRIP
    }

    /// Whether any strip is quantised.
    pub(crate) fn has_codes(&self) -> bool {
        !self.formats.is_empty()
    }

    /// The range of a matrix's outputs whose weights are in strip number `strip`.
    pub(crate) fn columns(&self, strip: usize) -> Range<usize> {
        strip * self.per_strip..self.size.0.min((strip + 1) * self.per_strip)
    }

    /// One strip (the weights of `STRIP` outputs) of one of the matrices.
    pub(crate) fn strip(&self, matrix: usize, strip: usize) -> Strip<'_> {
        let (layout, inputs) = (&self.layouts[matrix * self.strips + strip], self.size.1);
        let (lines, pairs) = (&self.lines[layout.lines.clone()], inputs.div_ceil(2));
        match layout.formats {
            None => Strip::Bf16(Panels { lines, count: PANELS, pairs, stride: pairs }),
            Some(indices) => {
                let formats = indices.map(|index| &self.formats[usize::from(index)].1);
                Strip::Coded(Coded { bytes: bytemuck::cast_slice(lines), formats, inputs })
            }
        }
    }

    /// Fills `weights` with row `row` of the first of the matrices that `self` holds, as an
    /// embedding lookup needs.
    pub(crate) fn read(&self, row: usize, weights: &mut [f32]) {
        let (panel, lane) = (row % STRIP / LANES, row % LANES);
        match self.strip(0, row / STRIP) {
            Strip::Bf16(Panels { lines, stride, .. }) => {
                let stored = lines[panel * stride..].iter().flat_map(|line| line.0[lane]);
                weights.iter_mut().zip(stored).for_each(|(weight, stored)| *weight = stored.into());
            }
            Strip::Coded(strip) => {
                let (format, bytes) = strip.panels()[panel];
                format.read(bytes, lane, weights);
            }
        }
    }
}

impl StripLayout {
    /// Lays out a strip, the weights of `STRIP` outputs, from cache line `start` on. `dtypes` is
    /// `None` for a strip in bf16. Any dtype that `formats` lacks is added to it.
    fn new(
        start: usize,
        inputs: usize,
        dtypes: Option<[Dtype; PANELS]>,
        formats: &mut Vec<(Dtype, Format)>,
    ) -> Self {
        let Some(dtypes) = dtypes else {
            return Self { lines: start..start + PANELS * inputs.div_ceil(2), formats: None };
        };
        let indices = dtypes.map(|dtype| {
            formats.iter().position(|&(known, _)| known == dtype).unwrap_or_else(|| {
                formats.extend(dtype.coding().map(|coding| (dtype, Format::new(coding))));
                formats.len() - 1
            })
        });
        let bytes: usize = indices.iter().map(|&index| formats[index].1.panel_bytes(inputs)).sum();
        let lines = start..start + bytes.div_ceil(size_of::<Line>());
        Self { lines, formats: Some(indices.map(|index| index as u8)) }
    }
}

/// The memory that `numbers` weights of `dtype` take once they are packed.
pub fn room_for(dtype: Dtype, numbers: u64) -> Bytes {
    let block = (LANES * dtype.block()) as u64;
    Bytes(match dtype.coding().map(Format::new) {
        Some(format) => {
            let bytes = u128::from(numbers) * format.panel_bytes(dtype.block()) as u128;
            bytes.div_ceil(block.into()).try_into().unwrap_or(u64::MAX)
        }
        None => numbers.saturating_mul(2),
    })
}

/// The dtype of each panel (`LANES` rows) in a strip of `PANELS` panels, or `None` if the strip
/// can't stay quantised. `row` gives the dtype of each row of the strip. A panel with no rows takes
/// the dtype of the strip's first row.
fn panel_dtypes(row: impl Fn(usize) -> Option<Dtype>) -> Option<[Dtype; PANELS]> {
    let first = row(0)?;
    let dtypes = std::array::from_fn(|panel| row(panel * LANES).unwrap_or(first));
    let fits = |place: usize| row(place).is_none_or(|dtype| dtype == dtypes[place / LANES]);
    (dtypes.iter().all(|dtype| dtype.is_quantised()) && (0..STRIP).all(fits)).then_some(dtypes)
}

/// Rounds one output's weights to bf16, and writes them to vector lane `lane` of `panel`, which
/// holds the weights of one output in each vector lane.
fn fill_bf16(panel: &mut [Line], lane: usize, row: Tensor<'_>) {
    match row.dtype() {
        Dtype::Bf16 => fill_lane(panel, lane, row.bytes(), bf16::from_le_bytes),
        Dtype::F16 => fill_lane(panel, lane, row.bytes(), |number| {
            bf16::from_f32(f16::from_le_bytes(number).to_f32())
        }),
        _ => fill_lane(panel, lane, bytemuck::cast_slice(&row.to_f32()), |number| {
            bf16::from_f32(f32::from_ne_bytes(number))
        }),
    }
}

/// Converts one output's weights with `read`, and writes them to vector lane `lane` of `panel`,
/// which holds the weights of `LANES` outputs side by side.
fn fill_lane<const N: usize>(
    panel: &mut [Line],
    lane: usize,
    bytes: &[u8],
    read: impl Fn([u8; N]) -> bf16,
) {
    let (pairs, odd) = bytes.as_chunks::<N>().0.as_chunks::<2>();
    for (line, pair) in panel.iter_mut().zip(pairs) {
        line.0[lane] = pair.map(&read);
    }
    if let &[last] = odd {
        panel[pairs.len()].0[lane][0] = read(last);
    }
}
