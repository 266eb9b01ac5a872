//! Weights that are widened or rounded on their way to the device.

use std::sync::Arc;

use half::bf16;
use laneway_device::{Dtype, Result, Tensor, check};

use super::Memory;
use crate::handles::Buffer;
use crate::require;

/// Weights for `x · Wᵀ`, row by row in bf16. Several of one size may follow each other.
#[derive(Debug)]
pub struct Matrix<M = Buffer> {
    pub(crate) buffer: M,
    pub(crate) outputs: usize,
    pub(crate) inputs: usize,
}

/// A short list of f32 weights.
#[derive(Debug)]
pub struct Vector<M = Buffer> {
    buffer: M,
    len: usize,
}

impl<M: Memory> Matrix<M> {
    /// Takes in the matrix whose rows are those of `parts`, one after another.
    pub fn new(context: &Arc<M::Context>, parts: &[Tensor<'_>]) -> Result<Self> {
        Self::several(context, &[parts])
    }

    /// Takes in matrices of one size, each as its parts. They lie [`apart`](Self::apart).
    pub fn several(context: &Arc<M::Context>, matrices: &[&[Tensor<'_>]]) -> Result<Self> {
        let size = check::stack(matrices.first().copied().unwrap_or_default())?;
        let mut all = Self::zeroed(context, matrices.len(), size)?;
        for (index, parts) in matrices.iter().enumerate() {
            check::matrix("one of several matrices", check::stack(parts)?, size)?;
            all.fill(index, parts.iter().flat_map(|&part| rows_of(part)))?;
        }
        Ok(all)
    }

    /// Room for `count` matrices of one size.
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

    /// How many numbers apart matrices of one size lie: each starts on a line of 64 bytes.
    pub fn apart(outputs: usize, inputs: usize) -> usize {
        (outputs.next_multiple_of(M::WEIGHT_ROWS) * M::stride(inputs)).next_multiple_of(32)
    }

    /// Its outputs and its inputs.
    pub fn size(&self) -> (usize, usize) {
        (self.outputs, self.inputs)
    }

    /// Its address, if it belongs to the device of `context`.
    pub fn on(&self, context: &M::Context) -> Result<M::Address> {
        self.buffer.locate(context, 0)
    }
}

impl<M: Memory> Vector<M> {
    /// Takes in a list of weights.
    pub fn new(context: &Arc<M::Context>, values: &[f32]) -> Result<Self> {
        let mut buffer = M::zeroed(context, "weights", &[M::stride(values.len()), 4])?;
        buffer.put(0, &Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes())))?;
        Ok(Self { buffer, len: values.len() })
    }

    /// Its address, if it has `len` numbers, which are `what`.
    pub(super) fn holding(
        &self,
        context: &M::Context,
        what: &str,
        len: usize,
    ) -> Result<M::Address> {
        require!(self.len == len, "the number of {what} is {}, not {len}", self.len);
        self.buffer.locate(context, 0)
    }
}

/// Writes `rows` in bf16 into `out`, `stride` numbers apart. It skips what lies between them.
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
