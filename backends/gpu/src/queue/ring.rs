//! The ring: slots in which a few experts' matrices lie side by side, in bf16.

use std::sync::Arc;

use laneway_device::groups::GROUP;
use laneway_device::{Result, Shape};
use laneway_kernels::{BAND_ROWS, Kernel, WEIGHT_ROWS};

use super::launcher::{Launcher, arguments};
use super::product::{Lists, Product, Weights};
use crate::buffers::padded;
use crate::handles::{Buffer, Context, Module};
use crate::layout::matrix_size;

/// The most bytes in a ring of several slots. Experts too large for that fill a GPU one at a time.
const LARGEST: usize = 256 << 20;

#[derive(Debug)]
pub struct Ring {
    buffer: Buffer,
    /// How many slots it has.
    pub length: usize,
    /// Each slot's expert, and then the counts and the slots by expert, as a matmul takes them.
    order: Buffer,
    counts: Buffer,
    slots: Buffer,
}

impl Ring {
    pub fn new(context: &Arc<Context>, shape: &Shape, experts: usize) -> Result<Self> {
        const PURPOSE: &str = "the ring of widened experts";
        let Shape { width, inner, .. } = *shape;
        let size = matrix_size(2 * inner, width).max(matrix_size(width, inner));
        let length = (LARGEST / size).min(GROUP).min(experts).max(1);
        Ok(Self {
            buffer: Buffer::zeroed(context, PURPOSE, &[length, size])?,
            length,
            order: Buffer::zeroed(context, PURPOSE, &[length, 4])?,
            counts: Buffer::zeroed(context, PURPOSE, &[experts, 4])?,
            slots: Buffer::zeroed(context, PURPOSE, &[experts, 4])?,
        })
    }

    /// Runs `product` on weights that `module` widens, a ring of experts at a time.
    ///
    /// The GPU deals out the slots, so the host needn't know which experts have routes.
    ///
    /// # Safety
    ///
    /// As for [`Product::run_routed`], with weights of the ring's shape and the module's dtypes.
    pub unsafe fn multiply(
        &self,
        launcher: &Launcher,
        module: &Module,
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
            // SAFETY: by the caller's promise, and only experts with a slot keep their routes.
            unsafe {
                launcher.launch(Kernel::DealRing, 1, dealing)?;
                let members = (order.address(), active);
                let weights = self.fill(launcher, Some(module), product.weights, lists, members)?;
                Product { weights, ..product }.run_routed(launcher, Some(dealt))
            }
        })
    }

    /// Puts the matrices of `count` experts in its first slots, widened by `module` if there is
    /// one. Returns the first, which the others follow without a gap.
    ///
    /// # Safety
    ///
    /// The ring must have that many slots, and `order` list that many experts that `lists` can find
    /// among the `weights`, which are of its shape and the module's dtypes.
    pub unsafe fn fill(
        &self,
        launcher: &Launcher,
        module: Option<&Module>,
        weights: Weights<'_>,
        lists: Lists<'_>,
        (order, count): (u64, usize),
    ) -> Result<Weights<'_>> {
        let Weights { buffer, at, outputs, inputs } = weights;
        let from = buffer.address_in(launcher.context())? + at as u64;
        let slots = lists.slots.map_or(0, Buffer::address);
        let bands = outputs.next_multiple_of(WEIGHT_ROWS) / BAND_ROWS;
        let arguments =
            arguments![from, slots, lists.stride, order, bands, padded(inputs), &self.buffer];
        // SAFETY: by the caller's promise.
        unsafe {
            match module {
                Some(module) => {
                    launcher.launch_from(module, Kernel::Widen, count * bands, arguments)?
                }
                None => launcher.launch(Kernel::GatherWeights, count * bands, arguments)?,
            }
        }
        Ok(Weights { buffer: &self.buffer, at: 0, outputs, inputs })
    }
}
