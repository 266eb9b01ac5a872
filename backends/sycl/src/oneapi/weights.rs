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

/// One layer's experts.
#[derive(Debug)]
pub struct Experts {
    pub(super) count: usize,
    pub(super) gated: Stack,
    pub(super) down: Stack,
}

/// A matrix for each expert, one after another in as few allocations as the driver allows.
#[derive(Debug)]
pub(super) struct Stack {
    /// Each holds `per_part` matrices, except that the last may hold fewer. There is at least one.
    parts: Vec<Matrix>,
    per_part: usize,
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
        let stack = |parts: Range<usize>| {
            Stack::new(context, &Vec::from_iter(experts.iter().map(|it| &it[parts.clone()])))
        };
        Ok(Self { count: experts.len(), gated: stack(0..2)?, down: stack(2..3)? })
    }
}

impl Stack {
    /// Takes in `matrices` of one size, each as its parts.
    fn new(context: &Arc<Context>, matrices: &[&[Tensor<'_>]]) -> Result<Self> {
        let (outputs, inputs) = check::stack(matrices.first().copied().unwrap_or_default())?;
        let per_part = (context.largest() / (2 * Matrix::apart(outputs, inputs)).max(1)).max(1);
        let parts = matrices.chunks(per_part).map(|part| Matrix::several(context, part));
        Ok(Self { parts: parts.collect::<Result<_>>()?, per_part })
    }

    /// The outputs and the inputs of each matrix.
    pub(super) fn size(&self) -> (usize, usize) {
        self.parts[0].size()
    }

    /// The address of the allocation that holds the matrix of `expert`, which must exist, and that
    /// matrix's place in it.
    pub(super) fn find(&self, context: &Context, expert: u32) -> Result<(*mut u16, u32)> {
        let (part, place) = (expert as usize / self.per_part, expert as usize % self.per_part);
        Ok((self.parts[part].on(context)?.cast(), place as u32))
    }

    /// Whether the matrices of two experts lie in one allocation.
    pub(super) fn are_together(&self, one: u32, other: u32) -> bool {
        one as usize / self.per_part == other as usize / self.per_part
    }
}
