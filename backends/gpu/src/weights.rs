//! Weights on the GPU, in the layouts that the kernels read.

use std::sync::Arc;

use laneway_device::{Result, Tensor, check};
use laneway_kernels::WEIGHT_ROWS;

use crate::buffers::padded;
use crate::handles::{Buffer, Context};
use crate::layout::{Layout, alternating, pack_rows, rows_of};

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

/// One layer's experts, each in the slot of its own number.
#[derive(Debug)]
pub struct Experts {
    pub(crate) count: usize,
    pub(crate) layout: Layout,
    pub(crate) buffer: Buffer,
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
        Self::of_rows(context, outputs, inputs, parts.iter().flat_map(|&part| rows_of(part)))
    }

    /// Writes the rows a few megabytes at a time.
    fn of_rows<'a>(
        context: &Arc<Context>,
        outputs: usize,
        inputs: usize,
        mut rows: impl Iterator<Item = Tensor<'a>>,
    ) -> Result<Self> {
        const RUN: usize = 4 << 20;
        let factors = [outputs.next_multiple_of(WEIGHT_ROWS), padded(inputs), 2];
        let mut buffer = Buffer::zeroed(context, "weights", &factors)?;
        let stride = 2 * padded(inputs);
        let height = RUN.div_ceil(stride);
        let mut run = vec![0; height.min(outputs) * stride];
        for first in (0..outputs).step_by(height) {
            let run = &mut run[..height.min(outputs - first) * stride];
            pack_rows(&mut rows, run, inputs);
            buffer.write(first * stride, run)?;
        }
        Ok(Self { buffer, outputs, inputs })
    }
}

impl Gated {
    pub(crate) fn new(context: &Arc<Context>, gate: Tensor<'_>, up: Tensor<'_>) -> Result<Self> {
        let (inner, width) = check::gated(gate, up)?;
        Matrix::of_rows(context, 2 * inner, width, alternating(gate, up)).map(Self)
    }
}

impl Experts {
    pub(crate) fn new(context: &Arc<Context>, experts: &[[Tensor<'_>; 3]]) -> Result<Self> {
        let (count, layout) = (experts.len(), Layout::of(experts)?);
        let mut buffer = Buffer::zeroed(context, "weights", &[count, layout.size()])?;
        let mut slot = vec![0; layout.size()];
        for (index, &expert) in experts.iter().enumerate() {
            layout.pack(expert, &mut slot);
            buffer.write(index * slot.len(), &slot)?;
        }
        Ok(Self { count, layout, buffer })
    }
}

impl Vector {
    pub(crate) fn new(context: &Arc<Context>, values: &[f32]) -> Result<Self> {
        let mut buffer = Buffer::zeroed(context, "weights", &[padded(values.len()), 4])?;
        buffer.write(0, values)?;
        Ok(Self { buffer, len: values.len() })
    }
}
