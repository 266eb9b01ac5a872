//! Causal grouped-query attention with rotary positions. It may have gates on its output, and an
//! indexer that limits each row to a few of the positions before it.

use laneway_core::{Bytes, Work};
use laneway_device::{Activation, Heads, Indexer, Op, OperandId, VectorId};

use super::{Cost, Kind};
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
    /// Whether the query, key and value projections have biases. Gated attention has none.
    pub(crate) qkv_bias: bool,
    /// Whether each query head and each key head is RMS-normed, before rope.
    pub(crate) head_norms: bool,
    /// Whether each number of the result is multiplied by a sigmoid gate. The query's tensor then
    /// has each head's gate rows after that head's own.
    pub(crate) gated: bool,
    pub(crate) indexer: Option<Indexer>,
}

impl Attention {
    pub(crate) fn emit(&self, layer: &mut LayerBuilder<'_>, x: OperandId) {
        let Self { heads, scale, rope, .. } = *self;
        let (names, epsilon) = (layer.names, layer.spec.epsilon);
        let (qkv, gates) = self.emit_projections(layer, x);
        if self.head_norms {
            let [query_gains, key_gains] = self.head_gains(layer, names.head_norms, heads.size);
            layer.out.push(Op::NormHeads { qkv, heads, query_gains, key_gains, epsilon });
        }

        let (frequencies, kv_layer) = (layer.frequencies(rope, heads.size), layer.kv_layer());
        let (out, axes) = (layer.operand("attended", heads.query_width()), rope.axes);
        layer.out.push(Op::RopeAndCache { qkv, heads, frequencies, axes, kv_layer });
        if let Some(indexer) = self.indexer {
            let (names, index) = (names.hybrid.indexer, layer.operand("index", indexer.width()));
            let [queries, key] = names.projections;
            let parts = [(queries, indexer.heads * indexer.size), (key, indexer.size)];
            let weights = layer.out.matrix(layer.stack(&parts, layer.spec.width, Role::Inner));
            let [query_gains, key_gains] = self.head_gains(layer, names.norms, indexer.size);
            layer.out.push(Op::Matmul { x, weights, out: index });
            layer.out.push(Op::CacheIndex {
                index,
                indexer,
                query_gains,
                key_gains,
                epsilon,
                frequencies,
                axes,
                kv_layer,
            });
            layer.out.push(Op::SparseAttention {
                qkv,
                heads,
                index,
                indexer,
                kv_layer,
                scale,
                out,
            });
        } else {
            layer.out.push(Op::Attention { qkv, heads, kv_layer, scale, length: None, out });
        }
        if let Some(gates) = gates {
            layer.out.push(Op::GateEach { gates, out });
        }
        layer.add_product(out, names.output, heads.query_width());
    }

    /// Returns the buffer of queries, keys and values, and that of any gates.
    fn emit_projections(
        &self,
        layer: &mut LayerBuilder<'_>,
        x: OperandId,
    ) -> (OperandId, Option<OperandId>) {
        let (heads, width, [query, key, value]) = (self.heads, layer.spec.width, layer.names.qkv);
        let query_rows = heads.query_width() * if self.gated { 2 } else { 1 };
        let mut projections = [
            layer.tensor(query, [query_rows, width], Role::Scores),
            layer.tensor(key, [heads.kv_width(), width], Role::Scores),
            layer.tensor(value, [heads.kv_width(), width], Role::Inner),
        ];
        let qkv = layer.operand("qkv", heads.qkv_width());
        if self.gated {
            projections[0].interleave([heads.size; 2]);
            let [weights, gate_weights] = layer.out.matrix_and_half(projections);
            let gates = layer.operand("gates", heads.query_width());
            layer.out.push(Op::Matmul { x, weights, out: qkv });
            layer.out.push(Op::Matmul { x, weights: gate_weights, out: gates });
            return (qkv, Some(gates));
        }
        if self.qkv_bias {
            let (weights, bias) = layer.out.biased_matrix(projections);
            layer.out.push(Op::Matmul { x, weights, out: qkv });
            layer.out.push(Op::Bias { x: qkv, bias, activation: Activation::Identity });
        } else {
            let weights = layer.out.matrix(projections);
            layer.out.push(Op::Matmul { x, weights, out: qkv });
        }
        (qkv, None)
    }

    /// Declares the gains of the norms that queries and keys of `size` pass just before rope.
    fn head_gains(
        &self,
        layer: &mut LayerBuilder<'_>,
        names: [&str; 2],
        size: usize,
    ) -> [VectorId; 2] {
        names.map(|name| layer.out.vector(layer.gains(name, size).converted(self.rope.on_gains())))
    }

    /// The bytes that one position takes in the KV cache: a key and a value, in bf16. An indexer
    /// adds its own key, and the position's share of its group's key and 16 bytes of coordinates.
    pub(crate) fn kv_bytes(&self) -> Bytes {
        let indexed = self.indexer.map_or(0, |it| it.size + (it.size + 8).div_ceil(it.group));
        Bytes::of((2 * self.heads.kv_width() + indexed) * size_of::<u16>())
    }

    pub(crate) fn costs(&self, width: usize, work: &Work, add: &mut impl FnMut(Cost)) {
        let heads = self.heads;
        let outputs = heads.qkv_width()
            + heads.query_width() * if self.gated { 2 } else { 1 }
            + self.indexer.map_or(0, |it| it.width());
        add(Cost::matmul(work.rows, width as f64 * outputs as f64));
        let (mut attended, mut context) = (work.attended as f64, work.context as f64);
        if let Some(Indexer { heads, size, group, groups }) = self.indexer {
            let per_position = size as f64 / group as f64;
            let products = attended * heads as f64 * per_position;
            add(Cost { products, numbers: context * per_position, kind: Kind::Attention });
            attended = attended.min(f64::from(work.rows.0) * ((groups + 1) * group) as f64);
            context = context.min(attended);
        }
        let products = attended * 2.0 * heads.query_width() as f64;
        let numbers = context * 2.0 * heads.kv_width() as f64;
        add(Cost { products, numbers, kind: Kind::Attention });
    }
}
