//! Weights on the GPU, in the layouts that the kernels read.

use std::sync::Arc;

use laneway_device::{Result, Tensor, check};
use laneway_kernels::{Packing, ROW_BLOCK};

use crate::buffers::padded;
use crate::handles::{Buffer, Context};
use crate::layout::{ExpertLayout, alternating};
use crate::packed::{PackedRange, PlainTail};
use crate::storage::{self, pack_rows, rows_of};

/// Weights for `x · Wᵀ`. They stay quantised if they came that way, and are otherwise in bf16.
#[derive(Debug)]
pub struct Matrix {
    pub(crate) stored: storage::Matrix,
    /// The ranges of rows that are quantised. The list is empty if the matrix is in bf16.
    pub(crate) ranges: Vec<PackedRange>,
}

/// One layer's resident experts, one after another in the order of their numbers.
#[derive(Debug)]
pub struct Experts {
    pub(crate) layout: ExpertLayout,
    pub(crate) buffer: Buffer,
}

impl Matrix {
    pub(crate) fn new(context: &Arc<Context>, tensors: &[Tensor<'_>]) -> Result<Self> {
        let (size, rows) = (check::stack(tensors)?, tensors.iter().copied().flat_map(rows_of));
        Self::of_rows(context, size, PackedRange::split(tensors).unwrap_or_default(), rows)
    }

    /// Loads a gate matrix and an up matrix as one matrix, in which their rows alternate.
    pub(crate) fn gated(context: &Arc<Context>, gate: Tensor<'_>, up: Tensor<'_>) -> Result<Self> {
        let (inner, width) = check::gated(gate, up)?;
        let range =
            Packing::new(gate.dtype(), up.dtype()).map(|it| PackedRange::whole(it, 2 * inner));
        Self::of_rows(context, (2 * inner, width), Vec::from_iter(range), alternating(gate, up))
    }

    fn of_rows<'a>(
        context: &Arc<Context>,
        (outputs, inputs): (usize, usize),
        ranges: Vec<PackedRange>,
        mut rows: impl Iterator<Item = Tensor<'a>>,
    ) -> Result<Self> {
        /// How many rows are packed and copied at a time: a few megabytes.
        const RUN: usize = 32 * ROW_BLOCK;
        let Some(last) = ranges.last() else {
            let mut stored = storage::Matrix::zeroed(context, 1, (outputs, inputs))?;
            return stored.fill(0, rows).map(|()| Self { stored, ranges });
        };
        let tail = PlainTail::after(&ranges, (outputs, inputs));
        let size = last.end(inputs) + tail.map_or(0, |tail| tail.size(inputs));
        let mut buffer = Buffer::zeroed(context, "weights", &[size])?;
        for &PackedRange { packing, at, rows: height, .. } in &ranges {
            for done in (0..height).step_by(RUN) {
                let count = RUN.min(height - done);
                let mut run = vec![0; packing.size(count, inputs)];
                packing.pack(rows.by_ref().take(count), &mut run);
                buffer.write(at + packing.size(done, inputs), &run)?;
            }
        }
        if let Some(tail) = tail {
            let mut plain = vec![0; tail.size(inputs)];
            pack_rows(rows, &mut plain, padded(inputs));
            buffer.write(tail.at, &plain)?;
        }
        Ok(Self { stored: storage::Matrix { buffer, outputs, inputs }, ranges })
    }
}

impl Experts {
    pub(crate) fn new(context: &Arc<Context>, experts: &[[Tensor<'_>; 3]]) -> Result<Self> {
        let (count, layout) = (experts.len(), ExpertLayout::of(experts)?);
        let mut buffer = Buffer::zeroed(context, "weights", &[count, layout.size()])?;
        let mut slot = vec![0; layout.size()];
        for (index, &expert) in experts.iter().enumerate() {
            layout.pack(expert, &mut slot);
            buffer.write(index * slot.len(), &slot)?;
        }
        Ok(Self { layout, buffer })
    }
}
