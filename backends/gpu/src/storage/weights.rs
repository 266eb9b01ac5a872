//! Weights that are converted to bf16 or f32 on their way to the device.

use std::sync::Arc;

use half::bf16;
use laneway_device::{Dtype, Result, Tensor, check};

use super::Memory;
use crate::handles::Buffer;

/// Weights for `x · Wᵀ`, row by row in bf16. One allocation may hold several matrices of the same
/// size.
#[derive(Debug)]
pub struct Matrix<M = Buffer> {
    pub(crate) buffer: M,
    pub(crate) outputs: usize,
    pub(crate) inputs: usize,
}

/// A vector of f32 weights, such as a norm's gains or a bias.
#[derive(Debug)]
pub struct Vector<M = Buffer>(M);

impl<M: Memory> Matrix<M> {
    /// Loads the matrix whose rows are the rows of `tensors`, one tensor after another.
    pub fn new(context: &Arc<M::Context>, tensors: &[Tensor<'_>]) -> Result<Self> {
        Self::several(context, &[tensors])
    }

    /// Loads several matrices of one size into one allocation, with starts that are
    /// [`apart`](Self::apart) numbers apart. Each matrix is given as a list of tensors, whose rows
    /// are joined in order.
    pub fn several(context: &Arc<M::Context>, matrices: &[&[Tensor<'_>]]) -> Result<Self> {
        let size = check::stack(matrices.first().copied().unwrap_or_default())?;
        let mut all = Self::zeroed(context, matrices.len(), size)?;
        for (index, tensors) in matrices.iter().enumerate() {
            check::matrix("one of several matrices", check::stack(tensors)?, size)?;
            all.fill(index, tensors.iter().flat_map(|&tensor| rows_of(tensor)))?;
        }
        Ok(all)
    }

    /// Allocates `count` matrices of zeros, all of one size.
    pub(crate) fn zeroed(
        context: &Arc<M::Context>,
        count: usize,
        (outputs, inputs): (usize, usize),
    ) -> Result<Self> {
        let factors = [count, Self::apart(outputs, inputs), 2];
        Ok(Self { buffer: M::zeroed(context, "weights", &factors)?, outputs, inputs })
    }

    /// Writes the rows of matrix number `index`, a few megabytes at a time.
    pub(crate) fn fill<'a>(
        &mut self,
        index: usize,
        mut rows: impl Iterator<Item = Tensor<'a>>,
    ) -> Result<()> {
        const RUN: usize = 4 << 20;
        let (outputs, stride) = (self.outputs, M::stride(self.inputs));
        let (start, height) = (index * Self::apart(outputs, self.inputs), RUN.div_ceil(2 * stride));
        let mut run = vec![0; height.min(outputs) * 2 * stride];
        for first in (0..outputs).step_by(height) {
            let run = &mut run[..height.min(outputs - first) * 2 * stride];
            pack_rows(&mut rows, run, stride);
            self.buffer.put(2 * (start + first * stride), run)?;
        }
        Ok(())
    }

    /// The distance from the start of one matrix to the next, in numbers. Each matrix is aligned to
    /// 64 bytes.
    pub fn apart(outputs: usize, inputs: usize) -> usize {
        (outputs.next_multiple_of(M::WEIGHT_ROWS) * M::stride(inputs)).next_multiple_of(32)
    }

    /// The number of outputs and the number of inputs.
    pub fn size(&self) -> (usize, usize) {
        (self.outputs, self.inputs)
    }

    /// The matrix's address. Fails if it belongs to another device than that of `context`.
    pub fn on(&self, context: &M::Context) -> Result<M::Address> {
        self.buffer.locate(context, 0)
    }
}

impl<M: Memory> Vector<M> {
    /// Loads a list of weights.
    pub fn new(context: &Arc<M::Context>, values: &[f32]) -> Result<Self> {
        let mut buffer = M::zeroed(context, "weights", &[M::stride(values.len()), 4])?;
        buffer.put(0, &Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes())))?;
        Ok(Self(buffer))
    }

    /// The vector's address. Fails if it belongs to another device than that of `context`.
    pub fn on(&self, context: &M::Context) -> Result<M::Address> {
        self.0.locate(context, 0)
    }
}

/// Writes `rows` in bf16 into `out`, `stride` numbers apart. It leaves the padding between them
/// alone.
pub fn pack_rows<'a>(rows: impl Iterator<Item = Tensor<'a>>, out: &mut [u8], stride: usize) {
    for (out, row) in out.chunks_mut(2 * stride).zip(rows) {
        if row.dtype() == Dtype::Bf16 {
            out[..row.bytes().len()].copy_from_slice(row.bytes());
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
