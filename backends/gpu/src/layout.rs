//! How one expert's weights lie in a slot, on the GPU and on the host alike.

use half::bf16;
use laneway_device::{Dtype, Result, Tensor, check};
use laneway_kernels::WEIGHT_ROWS;

use crate::buffers::padded;

/// A gated matrix and then a down matrix, each as the kernels read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub inner: usize,
    pub width: usize,
}

impl Layout {
    /// The layout that all of `experts` share.
    pub fn of(experts: &[[Tensor<'_>; 3]]) -> Result<Self> {
        check::experts(experts).map(|(inner, width)| Self { inner, width })
    }

    /// The byte at which the down matrix starts.
    pub fn down_at(&self) -> usize {
        matrix_size(2 * self.inner, self.width)
    }

    /// Its bytes: a multiple of 256.
    pub fn size(&self) -> usize {
        self.down_at().saturating_add(matrix_size(self.width, self.inner))
    }

    /// Writes an expert of this shape to `slot`. It skips the padding, which must be zero already.
    pub fn pack(&self, [gate, up, down]: [Tensor<'_>; 3], slot: &mut [u8]) {
        let (gated, rest) = slot.split_at_mut(self.down_at());
        pack_rows(alternating(gate, up), gated, self.width);
        pack_rows(rows_of(down), rest, self.inner);
    }
}

fn matrix_size(outputs: usize, inputs: usize) -> usize {
    let rows = outputs.checked_next_multiple_of(WEIGHT_ROWS).unwrap_or(usize::MAX);
    rows.saturating_mul(padded(inputs)).saturating_mul(size_of::<bf16>())
}

/// Writes `rows` of `inputs` numbers in bf16, each at the start of a padded row of `out`.
pub fn pack_rows<'a>(rows: impl Iterator<Item = Tensor<'a>>, out: &mut [u8], inputs: usize) {
    for (out, row) in out.chunks_mut(2 * padded(inputs)).zip(rows) {
        if row.dtype() == Dtype::Bf16 {
            out[..2 * inputs].copy_from_slice(row.bytes());
        } else {
            for (out, number) in out.as_chunks_mut().0.iter_mut().zip(row.to_f32()) {
                *out = bf16::from_f32(number).to_le_bytes();
            }
        }
    }
}

pub fn rows_of(tensor: Tensor<'_>) -> impl Iterator<Item = Tensor<'_>> {
    (0..tensor.rows()).map(move |row| tensor.slice(row..row + 1))
}

pub fn alternating<'a>(gate: Tensor<'a>, up: Tensor<'a>) -> impl Iterator<Item = Tensor<'a>> {
    rows_of(gate).zip(rows_of(up)).flat_map(<[_; 2]>::from)
}
