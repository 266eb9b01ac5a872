//! Weights on the GPU, in the layouts that the kernels read.

use std::sync::Arc;

use laneway_device::{Result, Tensor, check};
use laneway_kernels::{BAND_ROWS, Bands};

use crate::handles::{Buffer, Context};
use crate::host::{self, rows_of};
use crate::layout::{Layout, alternating};
use crate::parts::Part;

/// Weights for `x · Wᵀ`: quantised as they came, or else in bf16.
#[derive(Debug)]
pub struct Matrix {
    pub(crate) stored: host::Matrix,
    /// None, if it is in bf16.
    pub(crate) parts: Vec<Part>,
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

impl Matrix {
    pub(crate) fn new(context: &Arc<Context>, tensors: &[Tensor<'_>]) -> Result<Self> {
        let (size, rows) = (check::stack(tensors)?, tensors.iter().copied().flat_map(rows_of));
        Self::of_rows(context, size, Part::split(tensors).unwrap_or_default(), rows)
    }

    fn of_rows<'a>(
        context: &Arc<Context>,
        (outputs, inputs): (usize, usize),
        parts: Vec<Part>,
        mut rows: impl Iterator<Item = Tensor<'a>>,
    ) -> Result<Self> {
        /// The rows that are written at a time: some megabytes.
        const RUN: usize = 32 * BAND_ROWS;
        let Some(last) = parts.last() else {
            let mut stored = host::Matrix::zeroed(context, 1, (outputs, inputs))?;
            return stored.fill(0, rows).map(|()| Self { stored, parts });
        };
        let mut buffer = Buffer::zeroed(context, "weights", &[last.end(inputs)])?;
        for &Part { bands, at, rows: height, .. } in &parts {
            for done in (0..height).step_by(RUN) {
                let count = RUN.min(height - done);
                let mut run = vec![0; bands.size(count, inputs)];
                bands.pack(rows.by_ref().take(count), &mut run);
                buffer.write(at + bands.size(done, inputs), &run)?;
            }
        }
        Ok(Self { stored: host::Matrix { buffer, outputs, inputs }, parts })
    }
}

impl Gated {
    pub(crate) fn new(context: &Arc<Context>, gate: Tensor<'_>, up: Tensor<'_>) -> Result<Self> {
        let (inner, width) = check::gated(gate, up)?;
        let part = Bands::new(gate.dtype(), up.dtype()).map(|bands| Part::whole(bands, 2 * inner));
        let parts = part.into_iter().collect();
        Matrix::of_rows(context, (2 * inner, width), parts, alternating(gate, up)).map(Self)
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
