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
    pub(crate) fn emit(&self, layer: &mut LayerBuilder<'_>) {
        let (names, x) = (layer.names.dense, layer.norm(layer.names.feed_forward_norm));
        let inner = self.emit_gated(layer, x, names);
        self.emit_down(layer, inner, names);
    }

    /// Emits `silu(gate(x)) * up(x)`, and returns the buffer that holds it. If the gate and the up
    /// matrix have the same name, they are one tensor, with the gate's rows first.
    pub(super) fn emit_gated(
        &self,
        layer: &mut LayerBuilder<'_>,
        x: OperandId,
        [gate, up, _]: [&str; 3],
    ) -> OperandId {
        let tensor = |name, rows| layer.tensor(name, [rows, layer.spec.width], Role::Inner);
        let tensors = match gate == up {
            true => vec![tensor(gate, 2 * self.inner)],
            false => vec![tensor(gate, self.inner), tensor(up, self.inner)],
        };
        let (weights, out) = (layer.out.gated(tensors), layer.operand("inner", self.inner));
        layer.out.push(Op::Gated { x, weights, out });
        out
    }

    /// Emits the matmul that adds `down(x)` to the hidden states.
    pub(super) fn emit_down(&self, layer: &mut LayerBuilder<'_>, x: OperandId, names: [&str; 3]) {
        let down = layer.tensor(names[2], [layer.spec.width, self.inner], Role::Output);
        let (weights, scale) = (layer.out.matrix([down]), layer.spec.scales.residual);
        layer.out.push(Op::MatmulAdd { x, weights, scale, sum: layer.hidden });
    }

    pub(crate) fn costs(&self, width: usize, work: &Work, add: &mut impl FnMut(Cost)) {
        add(Cost::matmul(work.rows, 3.0 * width as f64 * self.inner as f64));
    }
}
