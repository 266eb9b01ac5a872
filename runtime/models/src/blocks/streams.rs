//! Residual streams (hyper-connections): several hidden states for each row, side by side.
//!
//! A block's input is a learnt mixture of the streams. Its output is added to each stream with a
//! weight of that stream's own.

use laneway_core::Work;
use laneway_device::{Columns, Op, OperandId};

use super::{Cost, Kind};
use crate::decoder::LayerBuilder;
use crate::manifest::{MixingNames, Role, Weight};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Streams {
    pub(crate) count: usize,
    /// The inner width of the two matmuls that compute the mixture's weights.
    pub(crate) rank: usize,
}

impl Streams {
    /// Emits the mixing that starts a block. Returns the operation that must end the block.
    pub(crate) fn emit_for_block(&self, layer: &mut LayerBuilder<'_>, names: MixingNames) -> Op {
        let all = layer.spec.hidden_width();
        let parts = [(names.down, self.rank), (names.inject, self.count)];
        let (down, norm) = (layer.stack(&parts, all, Role::Inner), layer.gains(names.norm, all));
        let up = layer.tensor(names.up, [all, self.rank], Role::Inner);
        let gates = Columns { of: self.emit_mixing(layer, norm, down, up), at: self.rank };
        Op::InjectStreams { x: layer.sum, gates, sum: layer.hidden }
    }

    /// Emits the mixing that gives the head's input.
    pub(crate) fn emit_for_head(&self, layer: &mut LayerBuilder<'_>) {
        let (names, all) = (layer.names, layer.spec.hidden_width());
        let MixingNames { norm, down, up, .. } = names.hybrid.head_mixing;
        let matrix = |name, shape: [usize; 2]| Weight::new(names.outer(name), shape, Role::Inner);
        let (down, up) = (matrix(down, [self.rank, all]), matrix(up, [all, self.rank]));
        self.emit_mixing(layer, names.gains(names.outer(norm), all), vec![down], up);
    }

    /// Mixes the streams into the buffer of a block's input. Returns the buffer that holds the
    /// product of the normed streams with `down`.
    fn emit_mixing(
        &self,
        layer: &mut LayerBuilder<'_>,
        mut norm: Weight,
        down: Vec<Weight>,
        up: Weight,
    ) -> OperandId {
        let (streams, epsilon) = (self.count, layer.spec.epsilon);
        let [normed, gates] = Self::wide_operands(layer);
        norm.role = Role::StreamGains;
        let gains = layer.out.vector(norm);
        layer.out.push(Op::NormStreams { x: layer.hidden, streams, gains, epsilon, out: normed });

        let lowered = layer.operand("lowered", down.iter().map(Weight::rows).sum());
        let activated = layer.operand("activated", self.rank);
        let (down, up) = (layer.out.matrix(down), layer.out.matrix([up]));
        layer.out.push(Op::Matmul { x: normed, weights: down, out: lowered });
        layer.out.push(Op::Silu { x: lowered, scale: (streams as f32).recip(), out: activated });
        layer.out.push(Op::Matmul { x: activated, weights: up, out: gates });
        let out = layer.input();
        layer.out.push(Op::MixStreams { x: normed, gates, out, cleared: layer.sum });
        lowered
    }

    /// Two buffers that are as wide as all the streams together. They are free between blocks.
    pub(super) fn wide_operands(layer: &mut LayerBuilder<'_>) -> [OperandId; 2] {
        ["streams", "stream gates"].map(|it| layer.operand(it, layer.spec.hidden_width()))
    }

    /// The costs of mixing the streams for one block, and of adding its output to them.
    pub(crate) fn costs(&self, width: usize, work: &Work, add: &mut impl FnMut(Cost)) {
        // The norm reads f32 and writes bf16, the mixing reads two operands, and the injection
        // reads and writes f32. That makes nine bf16 values' worth for each number of the streams.
        const PASSES: f64 = 9.0;
        let all = (self.count * width) as f64;
        add(Cost::matmul(work.rows, all * (2 * self.rank + self.count) as f64));
        add(Cost {
            products: 0.0,
            numbers: PASSES * f64::from(work.rows.0) * all,
            kind: Kind::Other,
        });
    }
}
