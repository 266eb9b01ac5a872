//! Weights, packed straight from the checkpoint's bytes into strips of panels.

use half::{bf16, f16};
use laneway_device::{Dtype, Result, Tensor};

use crate::kernels::{LANES, Line, PANELS, Panels, STRIP};
use crate::memory::{Disjoint, Heap, Memory};
use crate::pool::Pool;

/// The outputs in one strip of a gated matrix: their gates, then their ups.
pub const GATED_STRIP: usize = STRIP / 2;

/// One or more matrices of one size, cut into strips of [`STRIP`] outputs and padded with zeros.
pub struct Matrix {
    lines: Memory<Line>,
    /// The outputs and inputs of each.
    pub(crate) size: (usize, usize),
    /// The strips in each.
    pub(crate) strips: usize,
}

/// Gate and up matrices, which share each strip.
pub struct Gated(pub(crate) Matrix);

/// One layer's experts.
pub struct Experts {
    pub(crate) count: usize,
    pub(crate) gated: Gated,
    pub(crate) down: Matrix,
}

impl Matrix {
    /// Packs `count` matrices. `parts(i)` are the tensors that stack up to the `i`th.
    pub(crate) fn pack<'a, 'b: 'a>(
        (heap, pool): (&Heap, &Pool),
        count: usize,
        size: (usize, usize),
        parts: impl Fn(usize) -> &'a [Tensor<'b>] + Sync,
    ) -> Result<Self> {
        Self::fill((heap, pool), count, size, size.0.div_ceil(STRIP), &|matrix, strip, place| {
            let mut row = strip * STRIP + place;
            for part in parts(matrix) {
                if row < part.rows() {
                    return Some(part.slice(row..row + 1));
                }
                row -= part.rows();
            }
            None
        })
    }

    /// `source(matrix, strip, place)` is the row of weights for that place, if it has one.
    fn fill<'a>(
        (heap, pool): (&Heap, &Pool),
        count: usize,
        size: (usize, usize),
        strips: usize,
        source: &(dyn Fn(usize, usize, usize) -> Option<Tensor<'a>> + Sync),
    ) -> Result<Self> {
        let pairs = size.1.div_ceil(2);
        let mut lines = heap.dense("weights", &[count, strips, PANELS, pairs])?.huge();
        let panels = Disjoint::new(&mut lines, pairs);
        pool.run(count * strips * PANELS, |task, _| {
            // SAFETY: each task has its own panel.
            let panel = unsafe { panels.row(task) };
            let (strip, first) = (task / PANELS, task % PANELS * LANES);
            for lane in 0..LANES {
                let Some(row) = source(strip / strips, strip % strips, first + lane) else { break };
                let bytes = row.bytes();
                match row.dtype() {
                    Dtype::Bf16 => fill_lane(panel, lane, bytes, bf16::from_le_bytes),
                    Dtype::F16 => fill_lane(panel, lane, bytes, |number| {
                        bf16::from_f32(f16::from_le_bytes(number).to_f32())
                    }),
                    Dtype::F32 => fill_lane(panel, lane, bytes, |number| {
                        bf16::from_f32(f32::from_le_bytes(number))
                    }),
                    _ => {
                        let numbers = row.to_f32();
                        fill_lane(panel, lane, bytemuck::cast_slice(&numbers), |number| {
                            bf16::from_f32(f32::from_ne_bytes(number))
                        });
                    }
                }
            }
        });
        Ok(Self { lines, size, strips })
    }

    /// One strip of one of its matrices.
    pub(crate) fn strip(&self, matrix: usize, strip: usize) -> Panels<'_> {
        let pairs = self.size.1.div_ceil(2);
        let first = (matrix * self.strips + strip) * PANELS * pairs;
        Panels {
            lines: &self.lines[first..][..PANELS * pairs],
            count: PANELS,
            pairs,
            stride: pairs,
        }
    }

    /// The weights of one output of its first matrix.
    pub(crate) fn row(&self, row: usize) -> impl Iterator<Item = f32> {
        let pairs = self.size.1.div_ceil(2);
        let panel = &self.lines[row / LANES * pairs..][..pairs];
        panel.iter().flat_map(move |line| line.0[row % LANES]).map(bf16::to_f32)
    }
}

impl Gated {
    /// Packs `count` pairs of a gate matrix and an up matrix, each of `size`.
    pub(crate) fn pack<'a>(
        (heap, pool): (&Heap, &Pool),
        count: usize,
        size: (usize, usize),
        pair: impl Fn(usize) -> [Tensor<'a>; 2] + Sync,
    ) -> Result<Self> {
        let strips = size.0.div_ceil(GATED_STRIP);
        let matrix = Matrix::fill((heap, pool), count, size, strips, &|matrix, strip, place| {
            let row = strip * GATED_STRIP + place % GATED_STRIP;
            (row < size.0).then(|| pair(matrix)[place / GATED_STRIP].slice(row..row + 1))
        });
        matrix.map(Self)
    }
}

/// Writes one output's weights down one lane of a panel.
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
