//! A card's data sheet, and the share of its peak rates that real kernels reach.
//!
//! The shares of computing and of memory bandwidth were fitted together, by least squares of the
//! relative errors, to fifteen times that were measured on an H100 SXM: reads and decode steps of
//! Qwen3-30B-A3B's shape in bf16 and Q4_K, and of Granite's in bf16. That card's sheet says 990
//! TFLOP/s and 3.35 TB/s. The tests of `laneway profile` list those times, and hold the shares to them.

use laneway_core::Bytes;

use crate::backend::roofline::{Quantised, Roofline};

const MATMUL_SHARE: f64 = 0.44;
const ATTENTION_SHARE: f64 = 0.48;
const BANDWIDTH_SHARE: f64 = 0.82;
const QUANTISED_MATMUL_SHARE: f64 = 0.051;
const QUANTISED_BANDWIDTH_SHARE: f64 = 0.38;

/// The seconds that a layer's small kernels and launches take. A faster card saves none of this.
const LAYER_OVERHEAD: f64 = 40e-6;

/// Over a link whose sheet says 64 GB/s, the H100's hosts have moved from 42 to 55 GB/s.
const LINK_SHARE: f64 = 0.75;

/// A model can't have this much of a card's memory, nor the memory divided by `RESERVED_SHARE`: the
/// driver, the compiled kernels and padding take it. On an H100 the two add up to 2.25 GiB.
const RESERVED: Bytes = Bytes(1 << 30);
const RESERVED_SHARE: u64 = 64;

/// A card's peak rates and its memory, as its maker gives them.
#[derive(Clone, Copy, Debug, PartialEq, derive_setters::Setters)]
#[setters(generate = false, strip_option)]
#[non_exhaustive]
pub struct DataSheet {
    /// Floating-point operations a second, in dense bf16 matmuls.
    pub flops: f64,
    /// The bytes a second that the card reads from its memory.
    pub bandwidth: f64,
    /// The size of the card's memory.
    pub memory: Bytes,
    /// The bytes a second from the host to the card, in that one direction.
    #[setters(generate)]
    pub link: Option<f64>,
}

impl DataSheet {
    /// The sheet of a card whose link is not known.
    pub fn new(flops: f64, bandwidth: f64, memory: Bytes) -> Self {
        Self { flops, bandwidth, memory, link: None }
    }

    /// The speeds that kernels reach. `quantised` is the mean bytes in a weight, unless the weights
    /// are in bf16.
    pub(super) fn roofline(&self, quantised: Option<f64>) -> Roofline {
        let Self { flops, bandwidth, .. } = *self;
        Roofline {
            flops: flops * MATMUL_SHARE,
            attention_flops: flops * ATTENTION_SHARE,
            bandwidth: bandwidth * BANDWIDTH_SHARE,
            layer_overhead: LAYER_OVERHEAD,
            quantised: quantised.map(|size| Quantised {
                size,
                flops: flops * QUANTISED_MATMUL_SHARE,
                bandwidth: bandwidth * QUANTISED_BANDWIDTH_SHARE,
            }),
        }
    }

    /// The bytes a second that uploads reach. They take no time if the link is not known.
    pub(super) fn link_rate(&self) -> f64 {
        self.link.map_or(f64::INFINITY, |link| link * LINK_SHARE)
    }

    pub(super) fn usable_memory(&self) -> Bytes {
        self.memory - RESERVED - Bytes(self.memory.0 / RESERVED_SHARE)
    }
}
