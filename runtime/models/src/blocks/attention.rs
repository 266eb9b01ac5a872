//! Causal grouped-query attention with rotary positions.

use laneway_core::{Bytes, Work};
use laneway_device::{Activation, Heads, Op};

use super::Cost;
use crate::config::Rope;
use crate::decoder::LayerBuilder;
use crate::manifest::Role;

/// Attention's arithmetic speed as a fraction of a matmul's, for the cost model. It is slower
/// because of its softmax and its short vectors.
pub(crate) const ATTENTION_EFFICIENCY: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Attention {
    pub(crate) heads: Heads,
    pub(crate) rope: Rope,
    /// The factor by which attention scores are multiplied before the softmax.
    pub(crate) scale: f32,
    /// Whether the query, key and value projections have biases.
    pub(crate) qkv_bias: bool,
    /// Whether each query head and each key head is RMS-normed, before rope.
    pub(crate) head_norms: bool,
}

impl Attention {
    pub(crate) fn emit(&self, layer: &mut LayerBuilder<'_>) {
        let Self { heads, scale, .. } = *self;
        let (names, width, residual) = (layer.names, layer.spec.width, layer.spec.scales.residual);
        let x = layer.norm(names.attention_norm);

        let [query, key, value] = names.qkv;
        let projections = [
            layer.tensor(query, [heads.query_width(), width], Role::Scores),
            layer.tensor(key, [heads.kv_width(), width], Role::Scores),
            layer.tensor(value, [heads.kv_width(), width], Role::Inner),
        ];
        let qkv = layer.operand("qkv", heads.qkv_width());
        if self.qkv_bias {
            let (weights, bias) = layer.out.biased_matrix(projections);
            layer.out.push(Op::Matmul { x, weights, out: qkv });
            layer.out.push(Op::Bias { x: qkv, bias, activation: Activation::Identity });
        } else {
            let weights = layer.out.matrix(projections);
            layer.out.push(Op::Matmul { x, weights, out: qkv });
        }
        if self.head_norms {
            let gains = names.head_norms.map(|name| layer.tensor(name, [heads.size], Role::Gains));
            let [query_gains, key_gains] = gains.map(|gains| layer.out.vector(gains));
            let epsilon = layer.spec.epsilon;
            layer.out.push(Op::NormHeads { qkv, heads, query_gains, key_gains, epsilon });
        }

        let (frequencies, kv_layer) = (layer.frequencies(self.rope, heads.size), layer.kv_layer());
        let out = layer.operand("attended", heads.query_width());
        layer.out.push(Op::RopeAndCache { qkv, heads, frequencies, axes: None, kv_layer });
        layer.out.push(Op::Attention { qkv, heads, kv_layer, scale, length: None, out });

        let output = layer.tensor(names.output, [width, heads.query_width()], Role::Output);
        let weights = layer.out.matrix([output]);
        layer.out.push(Op::MatmulAdd { x: out, weights, scale: residual, sum: layer.hidden });
    }

    /// The bytes that one position takes in the KV cache: a key and a value, in bf16.
    pub(crate) fn kv_bytes(&self) -> Bytes {
        Bytes::of(2 * self.heads.kv_width() * size_of::<u16>())
    }

    pub(crate) fn costs(&self, width: usize, work: &Work, add: &mut impl FnMut(Cost)) {
        let heads = self.heads;
        add(Cost::matmul(
            work.rows,
            width as f64 * (heads.qkv_width() + heads.query_width()) as f64,
        ));
        let products = work.attended as f64 * 2.0 * heads.query_width() as f64;
        let numbers = work.context as f64 * 2.0 * heads.kv_width() as f64;
        add(Cost { products: products / ATTENTION_EFFICIENCY, numbers });
    }
}
