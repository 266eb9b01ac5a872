//! The delta net's operations, at the sizes of real models and in every dialect.

use laneway_device::conformance::{self, HybridShape};
use laneway_device::{Columns, DeltaHeads, Device, Op, ProgramBuilder};
use laneway_gpu::Driver;

use crate::open;

const CHECKS: [&str; 6] =
    ["gate_each", "gated_norm", "convolve", "delta_rule", "bad states", "same answer with state"];

fn is_right<D: Driver>(shape: &HybridShape) {
    let skipped = conformance::hybrid(&mut open::<D>(), shape, |name| CHECKS.contains(&name));
    assert!(skipped.is_empty(), "{skipped:?} were skipped on {shape:?}");
}

/// A shape with these key heads, value heads and their sizes, and this convolution.
fn with([keys, values, key_size, value_size]: [usize; 4], convolution: [usize; 2]) -> HybridShape {
    let delta = DeltaHeads { keys, values, key_size, value_size, rotates: values > 2 * keys };
    HybridShape { delta, convolution, ..conformance::hybrid_shapes()[2] }
}

/// Such heads leave some of a warp's registers and some of a block's warps without work.
pub fn delta_heads_of_odd_sizes_are_right<D: Driver>() {
    is_right::<D>(&with([1, 3, 80, 40], [2, 19]));
    is_right::<D>(&with([2, 2, 16, 8], [4, 1]));
}

pub fn real_delta_nets_are_right<D: Driver>() {
    std::thread::scope(|scope| {
        scope.spawn(|| is_right::<D>(&with([16, 32, 128, 128], [4, 1])));
        scope.spawn(|| is_right::<D>(&with([16, 48, 128, 128], [4, 3])));
    });
}

pub fn delta_nets_without_kernels_are_refused_by_name<D: Driver>() {
    for (key_size, value_size, taps, cause) in [
        (256, 128, 4, "key heads is 256"),
        (24, 128, 4, "key heads is 24"),
        (128, 12, 4, "value heads is 12"),
        (128, 128, 5, "taps is 5"),
    ] {
        let heads = DeltaHeads { keys: 1, values: 1, key_size, value_size, rotates: false };
        let (mut it, channels) = (ProgramBuilder::default(), heads.qkv_width());
        let [x, qkv, out] = [channels, channels, value_size].map(|width| it.operand(width));
        let (weights, state) = (it.vector(taps * channels), it.state_part((taps - 1) * channels));
        it.push(Op::Convolve { x, weights, taps, dilation: 1, state, out: qkv });
        let (decay, state) = (it.vector(1), it.state_part(heads.state_numbers()));
        let gates = Columns { of: x, at: 0 };
        it.push(Op::DeltaRule { qkv, gates, heads, decay, bias: decay, state, out });
        let refusal = open::<D>().prepare(&it.build().unwrap()).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
