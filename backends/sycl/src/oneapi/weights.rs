//! Weights on the device: row by row, in bf16, whatever their dtype in the checkpoint.

use std::ops::Range;
use std::sync::Arc;

use laneway_device::{Result, Tensor, check};
use laneway_gpu::host;

use super::buffers::Raw;
use super::driver::Context;

/// Weights for `x · Wᵀ`, in bf16.
pub type Matrix = host::Matrix<Raw>;

/// A short list of f32 weights.
pub type Vector = host::Vector<Raw>;

/// A gate matrix, and then an up matrix.
#[derive(Debug)]
pub struct Gated(pub(super) Matrix);

/// One layer's experts, one after another.
#[derive(Debug)]
pub struct Experts {
    pub(super) count: usize,
    pub(super) gated: Matrix,
    pub(super) down: Matrix,
}

impl Gated {
    pub(super) fn new(context: &Arc<Context>, gate: Tensor<'_>, up: Tensor<'_>) -> Result<Self> {
        check::gated(gate, up)?;
        Matrix::new(context, &[gate, up]).map(Self)
    }
}

impl Experts {
    pub(super) fn new(context: &Arc<Context>, experts: &[[Tensor<'_>; 3]]) -> Result<Self> {
        check::experts(experts)?;
        let all = |parts: Range<usize>| {
            Matrix::several(context, &Vec::from_iter(experts.iter().map(|it| &it[parts.clone()])))
        };
        Ok(Self { count: experts.len(), gated: all(0..2)?, down: all(2..3)? })
    }
}
