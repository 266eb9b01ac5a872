//! The gated delta net: a mixer that keeps a state of fixed size in place of keys and values.

use laneway_core::Work;
use laneway_device::{Columns, DeltaHeads, Gate, Op, OperandId};

use super::{Convolution, Cost, Kind};
use crate::decoder::LayerBuilder;
use crate::manifest::{Conversion, Role, Weight};

/// The delta rule's arithmetic speed as a fraction of a matmul's, for the cost model. It is slower
/// because it runs in f32, one row after another.
const RULE_EFFICIENCY: f64 = 0.125;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct DeltaNet {
    /// The heads. Whether they rotate depends on the checkpoint, so that is set only in `emit`.
    pub(crate) heads: DeltaHeads,
    /// How many positions the convolution of the queries, keys and values spans.
    pub(crate) taps: usize,
    /// The function of the gates on the output.
    pub(crate) gate: Gate,
}

impl DeltaNet {
    pub(crate) fn emit(&self, layer: &mut LayerBuilder<'_>, x: OperandId) {
        let (names, spec) = (layer.names.hybrid.delta, layer.spec);
        let heads = DeltaHeads { rotates: names.rotates, ..self.heads };
        let weights = layer.out.matrix(self.projections(layer));
        let projected = layer.operand("projected", self.projected_width());
        layer.out.push(Op::Matmul { x, weights, out: projected });

        let qkv = layer.operand("convolved", heads.qkv_width());
        self.convolution().emit(layer, names.kernels, Role::Inner, projected, qkv);

        let for_each_head = |name, role| Weight::new(layer.name(name), [heads.values], role);
        let decay = for_each_head(names.decay, Role::LogDecay);
        let decay = decay.converted(names.log_decay.then_some(Conversion::NegativeExp));
        let bias = for_each_head(names.bias, Role::Bias);
        let [decay, bias] = [decay, bias].map(|tensor| layer.out.vector(tensor));
        let state = layer.out.program.state_part(heads.state_numbers());
        let gates = Columns { of: projected, at: heads.qkv_width() + heads.value_width() };
        let out = layer.operand("attended", heads.value_width());
        layer.out.push(Op::DeltaRule { qkv, gates, heads, decay, bias, state, out });

        let gains = layer.out.vector(layer.tensor(names.norm, [heads.value_size], Role::Gains));
        let (gates, gate) = (Columns { of: projected, at: heads.qkv_width() }, self.gate);
        layer.out.push(Op::GatedNorm { x: out, gates, gate, gains, epsilon: spec.epsilon });
        layer.add_product(out, names.output, heads.value_width());
    }

    /// The tensors whose rows give the queries, keys, values, output gates, `b` and `a`.
    fn projections(&self, layer: &LayerBuilder<'_>) -> Vec<Weight> {
        let (names, heads) = (layer.names.hybrid.delta, self.heads);
        let [qkv, z, b, a] = names.projections;
        let stack = |parts: [(&str, usize); 2]| layer.stack(&parts, layer.spec.width, Role::Inner);
        let mut wide = stack([(qkv, heads.qkv_width()), (z, heads.value_width())]);
        let mut narrow = stack([(b, heads.values), (a, heads.values)]);
        let sharing = heads.values / heads.keys;
        if names.by_key_head[0] {
            let (key, values) = (heads.key_size, sharing * heads.value_size);
            wide[0].interleave([key, key, values, values]);
        }
        if names.by_key_head[1] {
            narrow[0].interleave([sharing; 2]);
        }
        [wide, narrow].concat()
    }

    fn projected_width(&self) -> usize {
        self.heads.qkv_width() + self.heads.value_width() + 2 * self.heads.values
    }

    fn convolution(&self) -> Convolution {
        Convolution { channels: self.heads.qkv_width(), taps: self.taps, dilation: 1 }
    }

    /// How many f32 numbers the block keeps for a request.
    pub(crate) fn state_numbers(&self) -> usize {
        self.heads.state_numbers() + self.convolution().state_numbers()
    }

    pub(crate) fn costs(&self, width: usize, work: &Work, add: &mut impl FnMut(Cost)) {
        let outputs = self.projected_width() + self.heads.value_width();
        add(Cost::matmul(work.rows, width as f64 * outputs as f64));
        add(self.convolution().cost(work));
        // For each row, every number of the state is read by the key, updated, and read by the
        // query.
        let numbers = self.heads.state_numbers();
        let products = f64::from(work.rows.0) * 3.0 * numbers as f64 / RULE_EFFICIENCY;
        add(Cost { products, numbers: Cost::state_traffic(work, numbers), kind: Kind::Other });
    }
}
