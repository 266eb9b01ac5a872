//! The ring: room for a few experts' matrices side by side in bf16, or for one other matrix.

use std::sync::Arc;

use laneway_device::groups::GROUP;
use laneway_device::{Result, Shape};
use laneway_kernels::{BAND_ROWS, Bands, Kernel, WEIGHT_ROWS};

use super::launcher::{Launcher, arguments};
use super::product::{Lists, Product, Weights};
use crate::buffers::padded;
use crate::handles::{Buffer, Context};
use crate::layout::matrix_size;

/// The most bytes in a ring of several slots. Experts too large for that fill a GPU one at a time.
const LARGEST: usize = 256 << 20;

/// The mean rows for each matrix from which quantised weights go through the ring. With fewer,
/// widening them again for each block's rows costs less than writing them out.
fn worth_it(bandwidth: f64, bands: Bands) -> usize {
    // As measured on an H200 and on an H100, which computes as fast from slower memory.
    if bandwidth > 4e12 || bands.are_looked_up() { 56 } else { 80 }
}

#[derive(Debug)]
pub struct Ring {
    buffer: Buffer,
    /// How many slots it has.
    pub length: usize,
    /// That of the card's memory.
    bandwidth: f64,
    /// Each slot's expert, and then the counts and the slots by expert, as a matmul takes them.
    order: Buffer,
    counts: Buffer,
    slots: Buffer,
}

impl Ring {
    pub fn new(context: &Arc<Context>, shape: &Shape) -> Result<Self> {
        const PURPOSE: &str = "the ring of widened weights";
        let Shape { width, inner, heads, .. } = *shape;
        let experts = shape.experts.map_or(1, |experts| experts.count);
        let slot = matrix_size(2 * inner, width).max(matrix_size(width, inner));
        let length = (LARGEST / slot).min(GROUP).min(experts).max(1);
        let attention =
            matrix_size(heads.qkv_width(), width).max(matrix_size(width, heads.query_width()));
        Ok(Self {
            buffer: Buffer::zeroed(context, PURPOSE, &[attention.max(length * slot)])?,
            length,
            bandwidth: context.card().bandwidth,
            order: Buffer::zeroed(context, PURPOSE, &[length, 4])?,
            counts: Buffer::zeroed(context, PURPOSE, &[experts, 4])?,
            slots: Buffer::zeroed(context, PURPOSE, &[experts, 4])?,
        })
    }

    /// Whether `weights` are best widened here, for `rows` rows that are spread over `matrices`.
    pub fn suits(&self, weights: Weights<'_>, rows: usize, matrices: usize) -> bool {
        let fits = matrix_size(weights.outputs, weights.inputs) <= self.buffer.size();
        fits && weights.parts.iter().any(|it| rows >= worth_it(self.bandwidth, it.bands) * matrices)
    }

    /// Runs `product` on its experts' widened weights, a ring of them at a time.
    ///
    /// The GPU deals out the slots, so the host needn't know which experts have routes.
    ///
    /// # Safety
    ///
    /// As for [`Product::run_routed`], with experts of the ring's shape.
    pub unsafe fn multiply(
        &self,
        launcher: &Launcher,
        product: Product<'_>,
        lists: Lists<'_>,
    ) -> Result<()> {
        let Self { length, order, counts, slots, .. } = self;
        let stride = matrix_size(product.weights.outputs, product.weights.inputs);
        (0..lists.active).step_by(*length).try_for_each(|first| {
            let active = (lists.active - first).min(*length);
            let dealing =
                arguments![lists.counts, lists.experts, first, active, order, counts, slots];
            let dealt = Lists { counts, slots: Some(slots), stride, active, ..lists };
            let members = Members { lists, order: order.address(), count: active };
            // SAFETY: by the caller's promise, and only experts with a slot keep their routes.
            unsafe {
                launcher.launch(Kernel::DealRing, 1, dealing)?;
                let weights = self.fill(launcher, product.weights, Some(members))?;
                Product { weights, ..product }.run_routed(launcher, Some(dealt))
            }
        })
    }

    /// Puts `weights` at its start in bf16, or else those of some experts, one after another.
    ///
    /// # Safety
    ///
    /// They must fit. Experts must have slots, and only they may be in bf16 already.
    pub unsafe fn fill(
        &self,
        launcher: &Launcher,
        weights: Weights<'_>,
        members: Option<Members<'_>>,
    ) -> Result<Weights<'_>> {
        let Weights { buffer, at, outputs, inputs, parts } = weights;
        let (from, depth) = (buffer.address_in(launcher.context())? + at as u64, padded(inputs));
        let (slots, stride, order, count) = members.map_or((0, 0, 0, 1), |it| {
            (it.lists.slots.map_or(0, Buffer::address), it.lists.stride, it.order, it.count)
        });
        let arguments = |at: usize, first: usize, bands: usize| {
            let to = self.buffer.address() + (2 * first * depth) as u64;
            arguments![from + at as u64, slots, stride, order, bands, depth, to]
        };
        if parts.is_empty() {
            let bands = outputs.next_multiple_of(WEIGHT_ROWS) / BAND_ROWS;
            // SAFETY: by the caller's promise.
            unsafe {
                launcher.launch(Kernel::GatherWeights, count * bands, arguments(0, 0, bands))?
            };
        }
        for part in parts {
            let bands = part.rows / BAND_ROWS;
            let arguments = arguments(part.at, part.first, bands);
            // SAFETY: as above. An expert's matrix has only one part.
            unsafe { launcher.launch_for(part.bands, Kernel::Widen, count * bands, arguments)? };
        }
        Ok(Weights { buffer: &self.buffer, at: 0, outputs, inputs, parts: &[] })
    }
}

/// The experts that take the ring's first `count` slots.
#[derive(Clone, Copy)]
pub struct Members<'a> {
    /// What finds them.
    pub lists: Lists<'a>,
    /// The address of their numbers.
    pub order: u64,
    pub count: usize,
}
