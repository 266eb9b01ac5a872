//! A dense SwiGLU feed-forward block: `down(silu(gate(x)) * up(x))`.

use laneway_core::Work;
use laneway_device::{Op, OperandId};

use super::Cost;
use crate::decoder::LayerBuilder;
use crate::manifest::Role;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Dense {
    /// The intermediate size: the width of the gate and up projections' output.
    pub(crate) inner: usize,
}

impl Dense {
    pub(crate) fn emit(&self, layer: &mut LayerBuilder<'_>, x: OperandId) {
        let names = layer.names.dense;
        let inner = self.emit_gated(layer, x, names);
        layer.add_product(inner, names[2], self.inner);
    }

    /// Emits `silu(gate(x)) * up(x)`, and returns the buffer that holds it. If the gate and the up
    /// matrix have the same name, they are one tensor, with the gate's rows first.
    pub(super) fn emit_gated(
        &self,
        layer: &mut LayerBuilder<'_>,
        x: OperandId,
        [gate, up, _]: [&str; 3],
    ) -> OperandId {
        let parts = [(gate, self.inner), (up, self.inner)];
        let tensors = layer.stack(&parts, layer.spec.width, Role::Inner);
        let (weights, out) = (layer.out.gated(tensors), layer.operand("inner", self.inner));
        layer.out.push(Op::Gated { x, weights, out });
        out
    }

    pub(crate) fn costs(&self, width: usize, work: &Work, add: &mut impl FnMut(Cost)) {
        add(Cost::matmul(work.rows, 3.0 * width as f64 * self.inner as f64));
    }
}
