//! How one expert's weights lie in an expert slot. Pinned host memory uses the same layout.

use half::bf16;
use laneway_device::host::{Projection, Runs};
use laneway_device::{Dtype, Result, Tensor, check};
use laneway_kernels::{Packing, WEIGHT_ROWS};

use crate::buffers::padded;
use crate::handles::Buffer;
use crate::packed::PackedRange;
use crate::queue::MatrixView;
use crate::storage::{pack_rows, rows_of};

/// The layout of one expert: its gated matrix, in which gate rows and up rows alternate, and then
/// its down matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpertLayout {
    pub inner: usize,
    pub width: usize,
    /// How each matrix is packed, or `None` if it is stored in bf16.
    pub gated: Option<PackedRange>,
    pub down: Option<PackedRange>,
}

impl ExpertLayout {
    pub fn new(inner: usize, width: usize, [gate, up, down]: [Dtype; 3]) -> Self {
        let gated = Packing::new(gate, up)
            .map(|packing| PackedRange::whole(packing, inner.saturating_mul(2)));
        let down = Packing::new(down, down).map(|packing| PackedRange::whole(packing, width));
        Self { inner, width, gated, down }
    }

    /// The layout that all of `experts` share. A matrix whose dtype differs from one expert to
    /// another is stored in bf16.
    pub fn of(experts: &[[Tensor<'_>; 3]]) -> Result<Self> {
        let (inner, width) = check::experts(experts)?;
        let shared = |matrix: usize| {
            let dtype = experts[0][matrix].dtype();
            if experts.iter().all(|it| it[matrix].dtype() == dtype) { dtype } else { Dtype::Bf16 }
        };
        Ok(Self::new(inner, width, [0, 1, 2].map(shared)))
    }

    /// The packed rows of the expert's gated matrix and of its down matrix. A matrix that is stored
    /// in bf16 is left out.
    pub fn ranges(&self) -> Vec<PackedRange> {
        self.gated.into_iter().chain(self.down).collect()
    }

    /// The bytes in one expert: a multiple of 256.
    pub fn size(&self) -> usize {
        self.down_at().saturating_add(stored_size(self.down, self.width, self.inner))
    }

    /// The gated matrix (gate rows and up rows, alternating) and the down matrix in the first
    /// expert slot of `buffer`.
    pub fn matrices<'a>(&'a self, buffer: &'a Buffer) -> [MatrixView<'a>; 2] {
        let Self { inner, width, .. } = *self;
        let (gated, down) = (self.gated.as_slice(), self.down.as_slice());
        [
            MatrixView { buffer, at: 0, outputs: 2 * inner, inputs: width, ranges: gated },
            MatrixView { buffer, at: self.down_at(), outputs: width, inputs: inner, ranges: down },
        ]
    }

    /// Writes an expert of this layout to `slot`. It skips the padding, which must be zero already.
    pub fn pack(&self, [gate, up, down]: [Tensor<'_>; 3], slot: &mut [u8]) {
        let (gated, rest) = slot.split_at_mut(self.down_at());
        match self.gated {
            Some(range) => range.packing.pack(alternating(gate, up), gated),
            None => pack_rows(alternating(gate, up), gated, padded(self.width)),
        }
        match self.down {
            Some(range) => range.packing.pack(rows_of(down), rest),
            None => pack_rows(rows_of(down), rest, padded(self.inner)),
        }
    }

    /// Finds one row of an expert that has been packed into `slot`.
    pub fn row<'a>(&self, slot: &'a [u8], projection: Projection, row: usize) -> Runs<'a> {
        let (matrix, range, inputs, row) = match projection {
            Projection::Gate => (slot, self.gated, self.width, 2 * row),
            Projection::Up => (slot, self.gated, self.width, 2 * row + 1),
            Projection::Down => (&slot[self.down_at()..], self.down, self.inner, row),
        };
        range.map_or_else(
            || {
                let stride = padded(inputs) * size_of::<bf16>();
                Runs { dtype: Dtype::Bf16, bytes: &matrix[row * stride..], length: inputs, stride }
            },
            |range| range.packing.row(matrix, inputs, row),
        )
    }

    fn down_at(&self) -> usize {
        stored_size(self.gated, 2 * self.inner, self.width)
    }
}

fn stored_size(range: Option<PackedRange>, outputs: usize, inputs: usize) -> usize {
    range.map_or(matrix_size(outputs, inputs), |range| range.end(inputs))
}

/// The bytes in a matrix of bf16.
pub fn matrix_size(outputs: usize, inputs: usize) -> usize {
    let rows = outputs.checked_next_multiple_of(WEIGHT_ROWS).unwrap_or(usize::MAX);
    rows.saturating_mul(padded(inputs)).saturating_mul(size_of::<bf16>())
}

pub fn alternating<'a>(gate: Tensor<'a>, up: Tensor<'a>) -> impl Iterator<Item = Tensor<'a>> {
    rows_of(gate).zip(rows_of(up)).flat_map(<[_; 2]>::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_is_found_where_it_was_packed() {
        use Dtype::{Bf16, Q4_0, Q5_1, Q8_0};
        let (inner, width) = (96, 288);
        let sizes = [(inner, width), (inner, width), (width, inner)];
        for dtypes in [[Bf16; 3], [Q4_0, Q8_0, Q5_1], [Q8_0, Q8_0, Bf16]] {
            let noise: Vec<_> = (0..2 * inner * width + 2).map(|at| (at % 251) as u8).collect();
            let tensors = [0, 1, 2].map(|at| {
                let size = dtypes[at].size_of((inner * width) as u64).unwrap() as usize;
                Tensor::new(dtypes[at], sizes[at].0, sizes[at].1, &noise[at..at + size]).unwrap()
            });
            let layout = ExpertLayout::new(inner, width, dtypes);
            let mut slot = vec![0; layout.size()];
            layout.pack(tensors, &mut slot);
            for (which, tensor) in
                [Projection::Gate, Projection::Up, Projection::Down].into_iter().zip(tensors)
            {
                for (index, row) in rows_of(tensor).enumerate() {
                    let Runs { dtype, bytes, length, stride } = layout.row(&slot, which, index);
                    let runs = row.bytes().chunks(length / dtype.block() * dtype.size());
                    let mut runs = runs.zip(bytes.chunks(stride));
                    assert!(runs.all(|(run, found)| found.starts_with(run)), "{which:?} {index}");
                    assert_eq!(dtype, tensor.dtype());
                }
            }
        }
    }
}
