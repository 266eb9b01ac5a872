//! The operations that models are made of. `shapes.rs` checks their arguments.

mod shapes;

use crate::program::{ExpertsId, GatedId, HiddenId, MatrixId, OperandId, StatePartId, VectorId};
use crate::{Axes, DeltaHeads, DeviceError, ExpertShape, Heads, Indexer, Tokens};

/// The function that [`Op::Bias`] applies after it has added the bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// Leaves the number as it is.
    Identity,
    /// `x / 2 * (1 + tanh(sqrt(2 / π) * (x + 0.044715 x³)))`.
    Gelu,
}

/// The function that [`Op::GatedNorm`] applies to its gates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    /// `x * sigmoid(x)`.
    Silu,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
}

/// Some consecutive numbers of each row of an operand. The operation decides how many.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Columns {
    /// The buffer that holds the rows.
    pub of: OperandId,
    /// The index of the first of the numbers in a row.
    pub at: usize,
}

/// One operation of a [`Program`](crate::Program), over the program's buffers and weights.
///
/// An operation works on the current step's rows, which are the first rows of each buffer. A device
/// that has no kernel for an operation [refuses](Self::unsupported) the program at load.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's formula explains its fields")]
pub enum Op {
    /// `out[row] = scale * table[token id of row]`.
    Embed { table: MatrixId, scale: f32, out: HiddenId },
    /// `out = gains * x / sqrt(mean(x²) + epsilon)`, row by row.
    Norm { x: HiddenId, gains: VectorId, epsilon: f32, out: OperandId },
    /// `out = gains * (x - mean(x)) / sqrt(variance(x) + epsilon) + bias`, row by row.
    LayerNorm { x: HiddenId, gains: VectorId, bias: VectorId, epsilon: f32, out: OperandId },
    /// Applies [`Norm`](Self::Norm) to each query head and each key head of `qkv`, in place. Both
    /// lists of gains are as long as one head.
    NormHeads {
        qkv: OperandId,
        heads: Heads,
        query_gains: VectorId,
        key_gains: VectorId,
        epsilon: f32,
    },
    /// `out = x · weightsᵀ`.
    Matmul { x: OperandId, weights: MatrixId, out: OperandId },
    /// `sum += scale * x · weightsᵀ`.
    MatmulAdd { x: OperandId, weights: MatrixId, scale: f32, sum: HiddenId },
    /// `x = activation(x + bias)`, row by row.
    Bias { x: OperandId, bias: VectorId, activation: Activation },
    /// `sum += bias`, row by row.
    BiasAdd { bias: VectorId, sum: HiddenId },
    /// `out = silu(x · Gateᵀ) * (x · Upᵀ)`.
    Gated { x: OperandId, weights: GatedId, out: OperandId },
    /// `out *= sigmoid(x · weights)`, row by row: each row of `out` is scaled by one number.
    SigmoidGate { x: OperandId, weights: VectorId, out: OperandId },
    /// `out *= sigmoid(gates)`, number by number.
    GateEach { gates: OperandId, out: OperandId },
    /// `out = silu(scale * x)`, for as many of each row's first numbers as `out` has.
    Silu { x: OperandId, scale: f32, out: OperandId },
    /// `out = x`.
    Round { x: HiddenId, out: OperandId },
    /// `sum += x`.
    Add { x: OperandId, sum: HiddenId },
    /// Rotates the queries of `qkv` in place, and writes its rotated keys and its values to
    /// `kv_layer` of the KV cache.
    ///
    /// With `n` frequencies, numbers `i` and `i + n` of a head are rotated by the f32 product of the
    /// row's position and `frequencies[i]`, and numbers from `2 * n` on stay as they are. With
    /// `axes`, one of the row's [coordinates](crate::Batch::set_coordinates) stands in for its
    /// position.
    RopeAndCache {
        qkv: OperandId,
        heads: Heads,
        frequencies: VectorId,
        axes: Option<Axes>,
        kv_layer: usize,
    },
    /// Attends from each row's queries to its request's keys and values in `kv_layer` of the KV
    /// cache. Scores are multiplied by `scale` before the softmax.
    ///
    /// Without a `length`, attention is causal: a row sees the positions up to and including its
    /// own. With a `length`, every row sees that many positions, as a vision encoder needs.
    Attention {
        qkv: OperandId,
        heads: Heads,
        kv_layer: usize,
        scale: f32,
        length: Option<Tokens>,
        out: OperandId,
    },
    /// Readies the indexer of [`SparseAttention`](Self::SparseAttention). A row of `index` is the
    /// indexer's query heads and then its one key.
    ///
    /// Each query is normed as by [`NormHeads`](Self::NormHeads) and rotated as by
    /// [`RopeAndCache`](Self::RopeAndCache), in place. The key goes to `kv_layer` of the cache, in
    /// bf16. When a row completes a group, the mean of the group's cached keys is normed, is rotated
    /// as the group's first row would be, and is cached in bf16 as the group's key.
    CacheIndex {
        index: OperandId,
        indexer: Indexer,
        query_gains: VectorId,
        key_gains: VectorId,
        epsilon: f32,
        frequencies: VectorId,
        axes: Option<Axes>,
        kv_layer: usize,
    },
    /// Causal [`Attention`](Self::Attention) to only some positions.
    ///
    /// A row scores each complete group up to its own position with `Σ max(0, query · key)` over its
    /// queries in `index`. It sees the [best groups](Indexer::groups), of which the earlier wins a
    /// tie, and any positions after the last complete group.
    SparseAttention {
        qkv: OperandId,
        heads: Heads,
        index: OperandId,
        indexer: Indexer,
        kv_layer: usize,
        scale: f32,
        out: OperandId,
    },
    /// A causal convolution of each channel along a request's positions, followed by silu:
    /// `out[t][c] = silu(Σ weights[k * channels + c] * x[t - (taps - 1 - k) * dilation][c])`.
    ///
    /// The channels are as many of each row's first numbers as `out` has. Rows before position 0 are
    /// zeros. `state` keeps the last `(taps - 1) * dilation` rows' channels.
    Convolve {
        x: OperandId,
        weights: VectorId,
        taps: usize,
        dilation: usize,
        state: StatePartId,
        out: OperandId,
    },
    /// The gated delta rule, row by row along a request's positions. A row of `qkv` is the query
    /// heads, the key heads and the value heads. `gates` is a number `b` for each value head, and
    /// then a number `a` for each.
    ///
    /// Each value head has a matrix `S` of f32 in `state`. Its query `q` and key `k` are first
    /// divided by `sqrt(Σ x² + 1e-6)`, and `q` also by `sqrt(key_size)`. Then:
    ///
    /// ```text
    /// S *= exp(decay[head] * softplus(a + bias[head]))
    /// S += k ⊗ (sigmoid(b) * (v - k · S))
    /// out = q · S
    /// ```
    DeltaRule {
        qkv: OperandId,
        gates: Columns,
        heads: DeltaHeads,
        decay: VectorId,
        bias: VectorId,
        state: StatePartId,
        out: OperandId,
    },
    /// `x = gate(gates) * gains * x / sqrt(mean(x²) + epsilon)`, for each head of `x`. A head is as
    /// long as `gains`.
    GatedNorm { x: OperandId, gates: Columns, gate: Gate, gains: VectorId, epsilon: f32 },
    /// Copies `x` to each residual stream of `out`. A row of such a buffer is its streams side by
    /// side, each as wide as the model.
    Spread { x: HiddenId, out: HiddenId },
    /// Applies [`Norm`](Self::Norm) to each of the residual streams in `x`, with its own gains.
    NormStreams { x: HiddenId, streams: usize, gains: VectorId, epsilon: f32, out: OperandId },
    /// `out = mean(sigmoid(gates) * x)` over the residual streams of `x`. It also sets `cleared`, which
    /// is as wide as `out`, to zeros, for a block to add its output to.
    MixStreams { x: OperandId, gates: OperandId, out: OperandId, cleared: HiddenId },
    /// `sum[s] += 2 * sigmoid(gates[s] / streams) * x` for each residual stream `s` of `sum`.
    InjectStreams { x: HiddenId, gates: Columns, sum: HiddenId },
    /// Adds a value that was looked up for a row's n-grams to each residual stream `s` of `sum`. A
    /// row of `keys_and_value` is a key for each stream, and then the value. Each norm is that of
    /// [`NormStreams`](Self::NormStreams):
    ///
    /// ```text
    /// score = norm(key[s], key_gains) · norm(sum[s], query_gains) / sqrt(width)
    /// gated = sigmoid(sign(score) * sqrt(max(|score|, 1e-6))) * value
    /// sum[s] += gated
    /// out[s] = norm(gated, out_gains)
    /// ```
    GateNgrams {
        keys_and_value: OperandId,
        streams: usize,
        key_gains: VectorId,
        query_gains: VectorId,
        out_gains: VectorId,
        epsilon: f32,
        sum: HiddenId,
        out: OperandId,
    },
    /// Routes each row to the experts with the highest scores `x · routerᵀ`. The lower index wins a
    /// tie. The queue keeps the routes, for [`Experts`](Self::Experts) or for the
    /// [expert cache](crate::slots::SlotQueue).
    ///
    /// A route's weight comes from the softmax of the scores. If `renormalise` is set, the softmax
    /// is over the chosen experts, so a row's weights add up to 1. Otherwise it is over all
    /// experts.
    Route { x: OperandId, router: MatrixId, shape: ExpertShape, renormalise: bool },
    /// `sum += scale * Σ weight * gated(x) · Downᵀ` over each row's routes, in a fixed order. It
    /// must come after a [`Route`](Self::Route) in the same section.
    Experts { x: OperandId, experts: ExpertsId, scale: f32, sum: HiddenId },
    /// For each span that wants an output, applies [`Norm`](Self::Norm) to its last row and
    /// computes `scale * row · headᵀ` in f32. [`Queue::finish`](crate::Queue::finish) returns the
    /// results.
    Logits { x: HiddenId, gains: VectorId, epsilon: f32, head: MatrixId, scale: f32 },
    /// [`Logits`](Self::Logits) with no norm.
    BareLogits { x: OperandId, head: MatrixId, scale: f32 },
}

impl Op {
    /// The name that errors and the conformance report use.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Embed { .. } => "embed",
            Self::Norm { .. } => "norm",
            Self::LayerNorm { .. } => "layer_norm",
            Self::NormHeads { .. } => "norm_heads",
            Self::Matmul { .. } => "matmul",
            Self::MatmulAdd { .. } => "matmul_add",
            Self::Bias { .. } => "bias",
            Self::BiasAdd { .. } => "bias_add",
            Self::Gated { .. } => "gated",
            Self::SigmoidGate { .. } => "sigmoid_gate",
            Self::RopeAndCache { .. } => "rope_and_cache",
            Self::Attention { length: None, .. } => "attention",
            Self::Attention { .. } => "full_attention",
            Self::Route { renormalise: true, .. } => "route",
            Self::Route { .. } => "route_unnormalised",
            Self::Experts { .. } => "experts",
            Self::Logits { .. } => "logits",
            Self::GateEach { .. } => "gate_each",
            Self::Silu { .. } => "silu",
            Self::Round { .. } => "round",
            Self::Add { .. } => "add",
            Self::CacheIndex { .. } => "cache_index",
            Self::SparseAttention { .. } => "sparse_attention",
            Self::Convolve { .. } => "convolve",
            Self::DeltaRule { .. } => "delta_rule",
            Self::GatedNorm { .. } => "gated_norm",
            Self::Spread { .. } => "spread",
            Self::NormStreams { .. } => "norm_streams",
            Self::MixStreams { .. } => "mix_streams",
            Self::InjectStreams { .. } => "inject_streams",
            Self::GateNgrams { .. } => "gate_ngrams",
            Self::BareLogits { .. } => "bare_logits",
        }
    }

    /// The error with which a device refuses an operation that it has no kernel for.
    pub fn unsupported(&self) -> DeviceError {
        DeviceError::Unsupported(format!("it has no kernel for the operation `{}`", self.name()))
    }
}
