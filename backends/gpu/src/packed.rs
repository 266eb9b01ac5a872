//! Divides a quantised matrix into ranges of rows that have the same dtypes. A matrix has
//! several if it is stacked from tensors of different dtypes, such as queries, keys and values.

use half::bf16;
use laneway_device::Tensor;
use laneway_kernels::{Packing, ROW_BLOCK, WEIGHT_ROWS};

use crate::buffers::padded;
use crate::handles::Buffer;

/// Consecutive rows of a matrix, in whole blocks of `ROW_BLOCK` rows, that have the same dtypes and
/// so the same `Packing`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PackedRange {
    pub packing: Packing,
    /// The range's offset in the matrix, in bytes.
    pub at: usize,
    /// The range's first row, and how many rows it has. If it ends the matrix, it includes the
    /// matrix's padding.
    pub first: usize,
    pub rows: usize,
}

impl PackedRange {
    /// The single range that covers a whole matrix of `outputs` rows, when all of the matrix has
    /// the same `packing`.
    pub fn whole(packing: Packing, outputs: usize) -> Self {
        let rows = outputs.checked_next_multiple_of(WEIGHT_ROWS).unwrap_or(usize::MAX);
        Self { packing, at: 0, first: 0, rows }
    }

    /// Divides the matrix that is stacked from `tensors` into ranges of rows with one dtype each.
    /// Any plain tensors at the end are left out, as a [`PlainTail`]. Returns `None` unless all the
    /// others are quantised, and their dtype changes or ends only at a multiple of `ROW_BLOCK` rows.
    pub fn split(tensors: &[Tensor<'_>]) -> Option<Vec<Self>> {
        let count = 1 + tensors.iter().rposition(|it| it.dtype().is_quantised())?;
        let (mut ranges, mut at, mut first) = (Vec::<Self>::new(), 0, 0);
        for alike in tensors[..count].chunk_by(|a, b| a.dtype() == b.dtype()) {
            let packing = Packing::new(alike[0].dtype(), alike[0].dtype())?;
            let range = Self { packing, at, first, rows: alike.iter().map(Tensor::rows).sum() };
            (at, first) = (range.end(alike[0].columns()), first + range.rows);
            ranges.push(range);
        }
        if count == tensors.len() {
            let last = ranges.last_mut()?;
            last.rows = first.next_multiple_of(WEIGHT_ROWS) - last.first;
        }
        ranges.iter().all(|range| range.rows.is_multiple_of(ROW_BLOCK)).then_some(ranges)
    }

    /// The aligned offset at which the range ends, in a matrix with `inputs` columns.
    pub fn end(&self, inputs: usize) -> usize {
        let end = self.at.saturating_add(self.packing.size(self.rows, inputs));
        end.checked_next_multiple_of(Buffer::ALIGNMENT).unwrap_or(usize::MAX)
    }
}

/// The rows in bf16 that may follow a matrix's quantised ranges. Quantisers often leave small tensors
/// alone, such as a delta net's gates, which are stacked under its large projections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlainTail {
    /// The tail's offset in the matrix, in bytes.
    pub at: usize,
    /// The tail's first row, and how many rows it has with the matrix's padding.
    pub first: usize,
    pub rows: usize,
}

impl PlainTail {
    /// The rows that `ranges` leave of a matrix of this size, if it is quantised and they leave any.
    pub fn after(ranges: &[PackedRange], (outputs, inputs): (usize, usize)) -> Option<Self> {
        let last = ranges.last()?;
        let (at, first) = (last.end(inputs), last.first + last.rows);
        (first < outputs).then(|| Self {
            at,
            first,
            rows: outputs.next_multiple_of(WEIGHT_ROWS) - first,
        })
    }

    /// The tail's bytes, in a matrix with `inputs` columns.
    pub fn size(&self, inputs: usize) -> usize {
        self.rows * padded(inputs) * size_of::<bf16>()
    }
}
