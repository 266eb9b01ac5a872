//! The n-gram block (per-layer embedding), which runs before a layer's mixer. It adds to the
//! residual streams what a [table](crate::ngrams) holds for the tokens that end at each row.

use laneway_core::{Bytes, Work};
use laneway_device::Op;

use super::{Convolution, Cost, Streams};
use crate::decoder::LayerBuilder;
use crate::manifest::Role;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Ngrams {
    /// The number of the block's table, among the model's.
    pub(crate) table: usize,
    /// How many numbers are looked up for each row, over all hash heads.
    pub(crate) looked_up: usize,
    /// How many residual streams the model has.
    pub(crate) streams: usize,
    pub(crate) taps: usize,
    pub(crate) dilation: usize,
}

impl Ngrams {
    pub(crate) fn emit(&self, layer: &mut LayerBuilder<'_>) {
        let (names, spec) = (layer.names.hybrid.ngrams, layer.spec);
        let (width, all) = (spec.width, spec.hidden_width());
        let uploaded = layer.lookup(self.table, self.looked_up);
        let x = layer.operand("looked up", self.looked_up);
        layer.out.push(Op::Round { x: uploaded, out: x });

        let [keys, value] = names.projections;
        let weights = layer.out.matrix([
            layer.tensor(keys, [all, self.looked_up], Role::Inner),
            layer.tensor(value, [width, self.looked_up], Role::Output),
        ]);
        let keys_and_value = layer.operand("keys and value", all + width);
        layer.out.push(Op::Matmul { x, weights, out: keys_and_value });

        let [key_gains, query_gains, out_gains] =
            names.norms.map(|name| layer.out.vector(layer.gains(name, all)));
        let [gated, convolved] = Streams::wide_operands(layer);
        layer.out.push(Op::GateNgrams {
            keys_and_value,
            streams: self.streams,
            key_gains,
            query_gains,
            out_gains,
            epsilon: spec.epsilon,
            sum: layer.hidden,
            out: gated,
        });
        self.convolution(width).emit(layer, names.kernels, Role::Output, gated, convolved);
        layer.out.push(Op::Add { x: convolved, sum: layer.hidden });
    }

    fn convolution(&self, width: usize) -> Convolution {
        Convolution { channels: self.streams * width, taps: self.taps, dilation: self.dilation }
    }

    /// The size of what is uploaded for one row.
    pub(crate) fn row(&self) -> Bytes {
        Bytes::of(self.looked_up * size_of::<f32>())
    }

    /// How many f32 numbers the block keeps for a request, in a model of this `width`.
    pub(crate) fn state_numbers(&self, width: usize) -> usize {
        self.convolution(width).state_numbers()
    }

    pub(crate) fn costs(&self, width: usize, work: &Work, add: &mut impl FnMut(Cost)) {
        add(Cost::matmul(work.rows, self.looked_up as f64 * ((self.streams + 1) * width) as f64));
        add(self.convolution(width).cost(work));
    }
}
