//! Weights on the GPU, in the layouts that the kernels read.

use std::sync::Arc;

use half::bf16;
use laneway_device::{Result, Tensor, check};
use laneway_kernels::WEIGHT_ROWS;

use crate::buffers::padded;
use crate::handles::{Buffer, Context};

/// Weights for `x · Wᵀ`, in bf16.
#[derive(Debug)]
pub struct Matrix {
    pub(crate) buffer: Buffer,
    pub(crate) outputs: usize,
    pub(crate) inputs: usize,
}

/// A gate matrix and an up matrix, their rows alternating.
#[derive(Debug)]
pub struct Gated(pub(crate) Matrix);

/// One layer's experts, one after another.
#[derive(Debug)]
pub struct Experts {
    pub(crate) count: usize,
    pub(crate) gated: Matrix,
    pub(crate) down: Matrix,
}

/// A short list of f32 weights.
#[derive(Debug)]
pub struct Vector {
    pub(crate) buffer: Buffer,
    pub(crate) len: usize,
}

impl Matrix {
    pub(crate) fn new(context: &Arc<Context>, parts: &[Tensor<'_>]) -> Result<Self> {
        let (outputs, inputs) = check::stack(parts)?;
        let mut matrix = Self::zeroed(context, 1, outputs, inputs)?;
        matrix.fill(0, parts.iter().flat_map(|&part| rows_of(part)))?;
        Ok(matrix)
    }

    /// Room for `count` matrices of one shape.
    fn zeroed(context: &Arc<Context>, count: usize, outputs: usize, inputs: usize) -> Result<Self> {
        let factors = [count, outputs.next_multiple_of(WEIGHT_ROWS), padded(inputs), 2];
        Ok(Self { buffer: Buffer::zeroed(context, "weights", &factors)?, outputs, inputs })
    }

    /// Writes matrix number `index`, a few megabytes at a time.
    fn fill<'a>(&mut self, index: usize, rows: impl Iterator<Item = Tensor<'a>>) -> Result<()> {
        const RUN: usize = 2 << 20;
        let stride = padded(self.inputs);
        let mut at = index * self.outputs.next_multiple_of(WEIGHT_ROWS) * stride * 2;
        let mut run = Vec::new();
        let mut rows = rows.peekable();
        while let Some(row) = rows.next() {
            row.extend_bf16(&mut run);
            run.resize(run.len().next_multiple_of(stride), bf16::ZERO);
            if run.len() >= RUN || rows.peek().is_none() {
                self.buffer.write(at, &run)?;
                at += run.len() * 2;
                run.clear();
            }
        }
        Ok(())
    }
}

impl Gated {
    pub(crate) fn new(context: &Arc<Context>, gate: Tensor<'_>, up: Tensor<'_>) -> Result<Self> {
        let (inner, width) = check::gated(gate, up)?;
        let mut matrix = Matrix::zeroed(context, 1, 2 * inner, width)?;
        matrix.fill(0, alternating(gate, up))?;
        Ok(Self(matrix))
    }
}

impl Experts {
    pub(crate) fn new(context: &Arc<Context>, experts: &[[Tensor<'_>; 3]]) -> Result<Self> {
        let (count, (inner, width)) = (experts.len(), check::experts(experts)?);
        let mut gated = Matrix::zeroed(context, count, 2 * inner, width)?;
        let mut downs = Matrix::zeroed(context, count, width, inner)?;
        for (index, &[gate, up, down]) in experts.iter().enumerate() {
            gated.fill(index, alternating(gate, up))?;
            downs.fill(index, rows_of(down))?;
        }
        Ok(Self { count, gated, down: downs })
    }
}

impl Vector {
    pub(crate) fn new(context: &Arc<Context>, values: &[f32]) -> Result<Self> {
        let mut buffer = Buffer::zeroed(context, "weights", &[padded(values.len()), 4])?;
        buffer.write(0, values)?;
        Ok(Self { buffer, len: values.len() })
    }
}

fn rows_of(tensor: Tensor<'_>) -> impl Iterator<Item = Tensor<'_>> {
    (0..tensor.rows()).map(move |row| tensor.slice(row..row + 1))
}

fn alternating<'a>(gate: Tensor<'a>, up: Tensor<'a>) -> impl Iterator<Item = Tensor<'a>> {
    rows_of(gate).zip(rows_of(up)).flat_map(<[_; 2]>::from)
}
