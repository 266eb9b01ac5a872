//! Divides a quantised matrix into ranges of rows that have the same dtypes. A matrix has
//! several if it is stacked from tensors of different dtypes, such as queries, keys and values.

use laneway_device::Tensor;
use laneway_kernels::{Packing, ROW_BLOCK, WEIGHT_ROWS};

use crate::handles::Buffer;

/// Consecutive rows of a matrix, in whole blocks of `ROW_BLOCK` rows, that have the same dtypes and
/// so the same `Packing`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PackedRange {
    pub packing: Packing,
    /// The range's offset in the matrix, in bytes.
    pub at: usize,
    /// The range's first row, and how many rows it has. The last range includes the matrix's
    /// padding.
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
    /// Returns `None` unless every tensor is quantised, and the dtype changes only at a multiple of
    /// `ROW_BLOCK` rows.
    pub fn split(tensors: &[Tensor<'_>]) -> Option<Vec<Self>> {
        let (mut ranges, mut at, mut first) = (Vec::<Self>::new(), 0, 0);
        for alike in tensors.chunk_by(|a, b| a.dtype() == b.dtype()) {
            let packing = Packing::new(alike[0].dtype(), alike[0].dtype())?;
            let range = Self { packing, at, first, rows: alike.iter().map(Tensor::rows).sum() };
            (at, first) = (range.end(alike[0].columns()), first + range.rows);
            ranges.push(range);
        }
        let last = ranges.last_mut()?;
        last.rows = first.next_multiple_of(WEIGHT_ROWS) - last.first;
        ranges.iter().all(|range| range.first.is_multiple_of(ROW_BLOCK)).then_some(ranges)
    }

    /// The aligned offset at which the range ends, in a matrix with `inputs` columns.
    pub fn end(&self, inputs: usize) -> usize {
        let end = self.at.saturating_add(self.packing.size(self.rows, inputs));
        end.checked_next_multiple_of(Buffer::ALIGNMENT).unwrap_or(usize::MAX)
    }
}
