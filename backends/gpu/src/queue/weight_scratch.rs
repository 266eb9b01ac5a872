//! The weight scratch: memory for the bf16 weights of a few experts side by side, or of one dense
//! matrix.
//!
//! A tall read widens quantised weights into the scratch once, and then multiplies them with the
//! faster bf16 kernels. The vendor's library also needs the scratch, since it takes evenly spaced
//! matrices.

use std::sync::Arc;

use laneway_device::groups::GROUP;
use laneway_device::{Op, Program, Result};
use laneway_kernels::{
    AssignScratchArgs, FillScratchArgs, Kernel, Packing, ROW_BLOCK, WEIGHT_ROWS,
};

use super::launcher::Launcher;
use super::product::{Lists, MatrixView, Product};
use crate::buffers::padded;
use crate::handles::{Buffer, Context};
use crate::layout::matrix_size;
use crate::packed::PlainTail;

/// The most bytes that a `WeightScratch` allocates for experts' bf16 weights, unless a single
/// expert's matrix needs more. This limits how many experts it holds only if they are so large that
/// each keeps the GPU busy by itself.
const LARGEST: usize = 256 << 20;

/// How many rows a quantised matrix must multiply, on average, before it pays to widen it to bf16
/// once, in the weight scratch. With fewer rows, it is cheaper for each thread block of
/// the matmul to widen the weights itself.
fn worth_it(bandwidth: f64, packing: Packing) -> usize {
    // The threshold of 56 rows was measured on an H200, and that of 80 on an H100, which computes
    // as fast but has slower memory.
    if bandwidth > 4e12 || packing.are_looked_up() { 56 } else { 80 }
}

#[derive(Debug)]
pub struct WeightScratch {
    buffer: Buffer,
    /// How many experts' bf16 weights fit in `buffer`.
    pub length: usize,
    /// The bandwidth of the GPU's memory, in bytes a second.
    bandwidth: f64,
    /// `order` holds the expert at each position of this `WeightScratch`. `counts` and `slots` are
    /// indexed by expert, and hold its count of routes and its position in the `WeightScratch`.
    order: Buffer,
    counts: Buffer,
    slots: Buffer,
}

impl WeightScratch {
    pub fn new(context: &Arc<Context>, program: &Program) -> Result<Self> {
        const PURPOSE: &str = "the scratch for widened weights";
        let (experts, slot) = program.experts().map_or((1, 0), |it| {
            (it.count, matrix_size(2 * it.inner, it.width).max(matrix_size(it.width, it.inner)))
        });
        let length = (LARGEST / slot.max(1)).min(GROUP).min(experts).max(1);
        let widths = program.widths();
        let dense = program.all_ops().iter().map(|op| match *op {
            Op::Matmul { x, out, .. } => matrix_size(widths[out], widths[x]),
            Op::MatmulAdd { x, sum, .. } => matrix_size(widths[sum], widths[x]),
            Op::Gated { x, out, .. } => matrix_size(2 * widths[out], widths[x]),
            _ => 0,
        });
        Ok(Self {
            buffer: Buffer::zeroed(context, PURPOSE, &[dense.fold(length * slot, usize::max)])?,
            length,
            bandwidth: context.card.bandwidth,
            order: Buffer::zeroed(context, PURPOSE, &[length, 4])?,
            counts: Buffer::zeroed(context, PURPOSE, &[experts, 4])?,
            slots: Buffer::zeroed(context, PURPOSE, &[experts, 4])?,
        })
    }

    /// Whether to dequantise `weights` to bf16 in the weight scratch before multiplying.
    /// They must fit, and `rows` rows spread over `matrices` matrices must be enough to repay the
    /// cost.
    pub fn suits(&self, weights: MatrixView<'_>, rows: usize, matrices: usize) -> bool {
        let fits = matrix_size(weights.outputs, weights.inputs) <= self.buffer.size();
        fits && weights
            .ranges
            .iter()
            .any(|it| rows >= worth_it(self.bandwidth, it.packing) * matrices)
    }

    /// Runs `product` on its experts' weights after converting them to bf16 in the weight scratch,
    /// as many experts at a time as it holds.
    ///
    /// A kernel assigns the experts their places in the scratch, so the host needn't wait to learn
    /// which experts have routes.
    ///
    /// # Safety
    ///
    /// As for [`Product::run_routed`], and the experts must have the shape that the scratch was
    /// sized for.
    pub unsafe fn multiply(
        &self,
        launcher: &Launcher,
        product: Product<'_>,
        lists: Lists<'_>,
    ) -> Result<()> {
        let [order, counts, slots] = [&self.order, &self.counts, &self.slots].map(Buffer::address);
        let stride = matrix_size(product.weights.outputs, product.weights.inputs);
        (0..lists.active).step_by(self.length).try_for_each(|first| {
            let active = (lists.active - first).min(self.length);
            let assignment = AssignScratchArgs {
                counts: lists.counts,
                experts: lists.experts as i32,
                first: first as i32,
                length: active as i32,
                order,
                kept: counts,
                slots,
            };
            let in_scratch = Lists { counts, slots, stride, active, ..lists };
            let members = Members { lists, order, count: active };
            // SAFETY: by the caller's promise. Also, the matmul reads only weights that are in the
            // scratch, because the assigning kernel gives every other expert a route count of zero.
            unsafe {
                launcher.launch(1, assignment)?;
                let weights = self.fill(launcher, product.weights, Some(members))?;
                Product { weights, ..product }.run_routed(launcher, in_scratch)
            }
        })
    }

    /// Writes `weights` in bf16 to the start of the weight scratch. With `members`, it
    /// writes those experts' matrices, one after another.
    ///
    /// # Safety
    ///
    /// The matrices must fit the scratch buffer, and each member must have an expert slot. Without
    /// `members`, the weights must be quantised.
    pub unsafe fn fill(
        &self,
        launcher: &Launcher,
        weights: MatrixView<'_>,
        members: Option<Members<'_>>,
    ) -> Result<MatrixView<'_>> {
        let MatrixView { buffer, at, outputs, inputs, ranges } = weights;
        let (from, depth) = (buffer.address_in(launcher.context())? + at as u64, padded(inputs));
        let (slots, stride, order, count) = members
            .map_or((0, 0, 0, 1), |it| (it.lists.slots, it.lists.stride, it.order, it.count));
        let launch = |kernel, packing, at: usize, first: usize, rows: usize| {
            let arguments = FillScratchArgs {
                weights: from + at as u64,
                slots,
                stride: stride as u64,
                order,
                row_blocks: (rows / ROW_BLOCK) as u32,
                depth: depth as u32,
                scratch: self.buffer.address() + (2 * first * depth) as u64,
            };
            // SAFETY: by the caller's promise. An expert's matrix has only one entry in `ranges`.
            unsafe {
                launcher.launch_kernel(kernel, packing, count * (rows / ROW_BLOCK), arguments)
            }
        };
        if ranges.is_empty() {
            launch(Kernel::GatherWeights, None, 0, 0, outputs.next_multiple_of(WEIGHT_ROWS))?;
        }
        for range in ranges {
            launch(Kernel::Widen, Some(range.packing), range.at, range.first, range.rows)?;
        }
        if let Some(tail) = PlainTail::after(ranges, (outputs, inputs)) {
            let to = self.buffer.address() + (2 * tail.first * depth) as u64;
            // SAFETY: by the caller's promise. Only a single matrix can have a tail.
            unsafe { launcher.stream().copy(from + tail.at as u64, to, tail.size(inputs))? };
        }
        Ok(MatrixView { buffer: &self.buffer, at: 0, outputs, inputs, ranges: &[] })
    }
}

/// The `count` experts whose weights go side by side at the start of the weight scratch.
#[derive(Clone, Copy)]
pub struct Members<'a> {
    /// The lists of routes, which also say which expert slot each expert's weights are read from.
    pub lists: Lists<'a>,
    /// The device address of a list that gives the id of the expert in each of the scratch's slots.
    pub order: u64,
    pub count: usize,
}
