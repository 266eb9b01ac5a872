//! The short causal convolution that delta nets and n-gram blocks share.

use laneway_core::Work;
use laneway_device::{Op, OperandId};

use super::{Cost, Kind};
use crate::decoder::LayerBuilder;
use crate::manifest::{Conversion, Role};

/// The sizes of an [`Op::Convolve`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Convolution {
    pub(super) channels: usize,
    pub(super) taps: usize,
    pub(super) dilation: usize,
}

impl Convolution {
    /// Emits the convolution of `x` into `out`, with the kernels in the tensor `name`.
    pub(super) fn emit(
        self,
        layer: &mut LayerBuilder<'_>,
        name: &str,
        role: Role,
        x: OperandId,
        out: OperandId,
    ) {
        let Self { channels, taps, dilation } = self;
        let shape = match layer.names.hybrid.flat_kernels {
            true => vec![channels, taps],
            false => vec![channels, 1, taps],
        };
        let by_tap = Conversion::Transpose { columns: taps };
        let weights = layer.out.vector(layer.tensor(name, shape, role).converted(Some(by_tap)));
        let state = layer.out.program.state_part(self.state_numbers());
        layer.out.push(Op::Convolve { x, weights, taps, dilation, state, out });
    }

    pub(super) fn state_numbers(self) -> usize {
        (self.taps - 1) * self.dilation * self.channels
    }

    pub(super) fn cost(self, work: &Work) -> Cost {
        let passing = f64::from(work.rows.0) * self.channels as f64;
        let numbers = 2.0 * passing + Cost::state_traffic(work, self.state_numbers());
        Cost { products: passing * self.taps as f64, numbers, kind: Kind::Other }
    }
}
