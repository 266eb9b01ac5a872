//! The operations that models are made of, and the shapes that each one accepts.

use crate::program::{Checker, ExpertsId, GatedId, HiddenId, MatrixId, OperandId, VectorId};
use crate::{DeviceError, ExpertShape, Heads, Result, Tokens, check};

/// The function that [`Op::Bias`] applies after it has added the bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// Leaves the number as it is.
    Identity,
    /// `x / 2 * (1 + tanh(sqrt(2 / π) * (x + 0.044715 x³)))`.
    Gelu,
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
    /// Rotates the queries of `qkv` in place, and writes its rotated keys and its values to
    /// `kv_layer` of the KV cache. Numbers `i` and `i + size / 2` of a head are rotated by the f32
    /// product of the row's position and `frequencies[i]`.
    RopeAndCache { qkv: OperandId, heads: Heads, frequencies: VectorId, kv_layer: usize },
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
        }
    }

    /// The error with which a device refuses an operation that it has no kernel for.
    pub fn unsupported(&self) -> DeviceError {
        DeviceError::Unsupported(format!("it has no kernel for the operation `{}`", self.name()))
    }

    /// Checks the operation's shapes and scalars, and records in `program` what the operation needs
    /// from a queue.
    pub(crate) fn check(&self, program: &mut Checker) -> Result<()> {
        match *self {
            Self::Embed { table, scale, out } => {
                program.has_width(out, program.size(table)?.1)?;
                finite(scale)
            }
            Self::Norm { x, gains, epsilon, out } => {
                program.has_width(out, norm(program, x, gains, epsilon)?)
            }
            Self::LayerNorm { x, gains, bias, epsilon, out } => {
                let width = norm(program, x, gains, epsilon)?;
                program.has_width(bias, width)?;
                program.has_width(out, width)
            }
            Self::NormHeads { qkv, heads, query_gains, key_gains, epsilon } => {
                program.uses_heads(qkv, heads, None)?;
                program.has_width(query_gains, heads.size)?;
                program.has_width(key_gains, heads.size)?;
                valid_epsilon(epsilon)
            }
            Self::Matmul { x, weights, out } => {
                program.product(x, program.size(weights)?, out)?;
                distinct(x, out)
            }
            Self::MatmulAdd { x, weights, scale, sum } => {
                program.product(x, program.size(weights)?, sum)?;
                finite(scale)
            }
            Self::Bias { x, bias, .. } => program.has_width(bias, program.size(x)?),
            Self::BiasAdd { bias, sum } => program.has_width(bias, program.size(sum)?),
            Self::Gated { x, weights, out } => {
                program.product(x, program.size(weights)?, out)?;
                distinct(x, out)
            }
            Self::SigmoidGate { x, weights, out } => {
                program.has_width(weights, program.size(x)?)?;
                program.size(out)?;
                distinct(x, out)
            }
            Self::RopeAndCache { qkv, heads, frequencies, kv_layer } => {
                program.uses_heads(qkv, heads, Some(kv_layer))?;
                program.has_width(frequencies, heads.size / 2)
            }
            Self::Attention { qkv, heads, kv_layer, scale, length, out } => {
                program.uses_heads(qkv, heads, Some(kv_layer))?;
                program.has_width(out, heads.query_width())?;
                check::that(length != Some(Tokens(0)), || "the length is 0".into())?;
                check::that(scale > 0.0, || format!("the scale is {scale}, and must be positive"))?;
                finite(scale)
            }
            Self::Route { x, router, shape, .. } => {
                program.routes(shape)?;
                program.has_width(x, shape.width)?;
                check::matrix("the router", program.size(router)?, (shape.count, shape.width))
            }
            Self::Experts { x, experts, scale, sum } => {
                let shape = program.size(experts)?;
                program.follows_routes(shape)?;
                program.product(x, (shape.width, shape.width), sum)?;
                finite(scale)
            }
            Self::Logits { x, gains, epsilon, head, scale } => {
                let (width, size) = (norm(program, x, gains, epsilon)?, program.size(head)?);
                check::equal("the width of the head", size.1, width)?;
                program.gives_logits(size)?;
                finite(scale)
            }
        }
    }
}

/// Checks the arguments that all norms share, and returns the width of a row.
fn norm(program: &Checker, x: HiddenId, gains: VectorId, epsilon: f32) -> Result<usize> {
    let width = program.size(x)?;
    program.has_width(gains, width)?;
    valid_epsilon(epsilon).map(|()| width)
}

fn valid_epsilon(epsilon: f32) -> Result<()> {
    check::that(epsilon.is_finite() && epsilon >= 0.0, || {
        format!("epsilon is {epsilon}, and must be finite and not negative")
    })
}

fn finite(scale: f32) -> Result<()> {
    check::that(scale.is_finite(), || format!("the scale is {scale}, and must be finite"))
}

fn distinct(input: OperandId, output: OperandId) -> Result<()> {
    check::that(input != output, || format!("{input} is both the input and the output"))
}
