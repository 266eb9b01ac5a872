//! How long one operation takes on a device, from its arithmetic and its memory traffic.

use laneway_device::Info;

use crate::blocks::{ATTENTION_EFFICIENCY, Cost, Kind};

/// The seconds that a layer takes with nothing to do: launching its kernels, or waking threads.
const LAYER_OVERHEAD: f64 = 20e-6;

/// The bytes in a number of bf16.
const BF16: f64 = 2.0;

/// The speeds of one device's kernels, in floating-point operations or bytes a second.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Roofline {
    pub(super) flops: f64,
    pub(super) attention_flops: f64,
    pub(super) bandwidth: f64,
    /// The seconds that a layer takes beyond its operations.
    pub(super) layer_overhead: f64,
    /// The speeds on quantised weights, if those are to be told apart from bf16.
    pub(super) quantised: Option<Quantised>,
}

/// The speeds of a GPU's kernels that multiply by quantised weights as they are stored.
#[derive(Clone, Copy, Debug)]
pub(super) struct Quantised {
    /// The mean bytes in a weight.
    pub(super) size: f64,
    pub(super) flops: f64,
    pub(super) bandwidth: f64,
}

impl Roofline {
    /// A first guess for a real device. The scheduler corrects it by what steps really take.
    pub(crate) fn of(&Info { flops, bandwidth, .. }: &Info) -> Self {
        let attention_flops = flops * ATTENTION_EFFICIENCY;
        Self { flops, attention_flops, bandwidth, layer_overhead: LAYER_OVERHEAD, quantised: None }
    }

    /// An operation takes as long as its arithmetic or its memory traffic, whichever is slower.
    pub(super) fn seconds(&self, Cost { products, numbers, kind }: Cost) -> f64 {
        let at = |flops: f64, size: f64, bandwidth: f64| {
            (2.0 * products / flops).max(size * numbers / bandwidth)
        };
        match (kind, self.quantised) {
            (Kind::Attention, _) => at(self.attention_flops, BF16, self.bandwidth),
            // Given enough rows, a GPU first unpacks the weights, and then multiplies in bf16.
            (Kind::Weights, Some(Quantised { size, flops, bandwidth })) => {
                let unpacking = (size + BF16) * numbers / self.bandwidth;
                at(flops, size, bandwidth).min(unpacking + at(self.flops, BF16, self.bandwidth))
            }
            _ => at(self.flops, BF16, self.bandwidth),
        }
    }
}
