//! Weights on the GPU, in the layouts that the kernels read.

use std::sync::Arc;

use laneway_device::{Result, Tensor, check};

use crate::Matrix;
use crate::handles::{Buffer, Context};
use crate::layout::{Layout, alternating};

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

impl Gated {
    pub(crate) fn new(context: &Arc<Context>, gate: Tensor<'_>, up: Tensor<'_>) -> Result<Self> {
        let (inner, width) = check::gated(gate, up)?;
        let mut matrix = Matrix::zeroed(context, 1, (2 * inner, width))?;
        matrix.fill(0, alternating(gate, up)).map(|()| Self(matrix))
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
