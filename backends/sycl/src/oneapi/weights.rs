//! Weights on the device: row by row, in bf16, whatever their dtype in the checkpoint.

use std::ops::Range;
use std::sync::Arc;

use laneway_device::{Result, Tensor, check};
use laneway_gpu::storage;

use super::buffers::Raw;
use super::driver::Context;

/// Weights for `x · Wᵀ`, in bf16.
pub type Matrix = storage::Matrix<Raw>;

/// A vector of f32 weights, such as a norm's gains or a bias.
pub type Vector = storage::Vector<Raw>;

/// One layer's experts.
#[derive(Debug)]
pub struct Experts {
    pub(super) gated: Stack,
    pub(super) down: Stack,
}

/// A matrix for each expert, one after another in as few allocations as the driver allows.
#[derive(Debug)]
pub(super) struct Stack {
    /// Each allocation holds `per_allocation` matrices, except that the last may hold fewer. There
    /// is at least one.
    allocations: Vec<Matrix>,
    per_allocation: usize,
}

impl Experts {
    pub(super) fn new(context: &Arc<Context>, experts: &[[Tensor<'_>; 3]]) -> Result<Self> {
        check::experts(experts)?;
        let stack = |tensors: Range<usize>| {
            Stack::new(context, &Vec::from_iter(experts.iter().map(|it| &it[tensors.clone()])))
        };
        Ok(Self { gated: stack(0..2)?, down: stack(2..3)? })
    }
}

impl Stack {
    /// Loads `matrices`, which all have one size. Each is given as a list of tensors, whose rows
    /// are joined in order.
    fn new(context: &Arc<Context>, matrices: &[&[Tensor<'_>]]) -> Result<Self> {
        let (outputs, inputs) = check::stack(matrices.first().copied().unwrap_or_default())?;
        let per_allocation =
            (context.largest() / (2 * Matrix::apart(outputs, inputs)).max(1)).max(1);
        let allocations =
            matrices.chunks(per_allocation).map(|allocation| Matrix::several(context, allocation));
        Ok(Self { allocations: allocations.collect::<Result<_>>()?, per_allocation })
    }

    /// The outputs and the inputs of each matrix.
    pub(super) fn size(&self) -> (usize, usize) {
        self.allocations[0].size()
    }

    /// The address of the allocation that holds the matrix of `expert`, and the matrix's index in
    /// that allocation. The expert must exist.
    pub(super) fn find(&self, context: &Context, expert: u32) -> Result<(*mut u16, u32)> {
        let (allocation, index) =
            (expert as usize / self.per_allocation, expert as usize % self.per_allocation);
        Ok((self.allocations[allocation].on(context)?.cast(), index as u32))
    }

    /// Whether the matrices of two experts lie in one allocation.
    pub(super) fn are_together(&self, one: u32, other: u32) -> bool {
        one as usize / self.per_allocation == other as usize / self.per_allocation
    }
}
