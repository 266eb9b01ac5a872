//! The shapes and scalars that each operation accepts.

use std::fmt::Display;

use super::{Columns, Op};
use crate::program::{Checker, HiddenId, VectorId};
use crate::{Axes, Result, Tokens, check};

impl Op {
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
            Self::RopeAndCache { qkv, heads, frequencies, axes, kv_layer } => {
                program.uses_heads(qkv, heads, Some(kv_layer))?;
                rope(program, frequencies, axes, heads.size)
            }
            Self::Attention { qkv, heads, kv_layer, scale, length, out } => {
                program.uses_heads(qkv, heads, Some(kv_layer))?;
                program.has_width(out, heads.query_width())?;
                check::that(length != Some(Tokens(0)), || "the length is 0".into())?;
                positive(scale)
            }
            Self::CacheIndex {
                index,
                indexer,
                query_gains,
                key_gains,
                epsilon,
                frequencies,
                axes,
                kv_layer,
            } => {
                program.uses_indexer(index, indexer, kv_layer)?;
                program.has_width(query_gains, indexer.size)?;
                program.has_width(key_gains, indexer.size)?;
                rope(program, frequencies, axes, indexer.size)?;
                valid_epsilon(epsilon)
            }
            Self::SparseAttention { qkv, heads, index, indexer, kv_layer, scale, out } => {
                program.uses_heads(qkv, heads, Some(kv_layer))?;
                program.uses_indexer(index, indexer, kv_layer)?;
                program.has_width(out, heads.query_width())?;
                distinct(index, out)?;
                positive(scale)
            }
            Self::Convolve { x, weights, taps, dilation, state, out } => {
                let channels = program.size(out)?;
                check::size(
                    "the number of rows that a convolution keeps",
                    taps.saturating_sub(1).saturating_mul(dilation),
                )?;
                holds(program, Columns { of: x, at: 0 }, channels)?;
                program.has_width(weights, taps * channels)?;
                program.uses_state(state, (taps - 1) * dilation * channels)?;
                distinct(x, out)
            }
            Self::DeltaRule { qkv, gates, heads, decay, bias, state, out } => {
                heads.check()?;
                program.has_width(qkv, heads.qkv_width())?;
                holds(program, gates, 2 * heads.values)?;
                program.has_width(decay, heads.values)?;
                program.has_width(bias, heads.values)?;
                program.uses_state(state, heads.state_numbers())?;
                program.has_width(out, heads.value_width())?;
                distinct(qkv, out)?;
                distinct(gates.of, out)
            }
            Self::GatedNorm { x, gates, gains, epsilon, .. } => {
                divides(program.size(gains)?, program.size(x)?)?;
                holds(program, gates, program.size(x)?)?;
                distinct(gates.of, x)?;
                valid_epsilon(epsilon)
            }
            Self::GateEach { gates, out } => {
                program.has_width(gates, program.size(out)?)?;
                distinct(gates, out)
            }
            Self::Silu { x, scale, out } => {
                holds(program, Columns { of: x, at: 0 }, program.size(out)?)?;
                distinct(x, out)?;
                finite(scale)
            }
            Self::Round { x, out } => program.has_width(out, program.size(x)?),
            Self::Add { x, sum } => program.has_width(sum, program.size(x)?),
            Self::Spread { x, out } => {
                divides(program.size(x)?, program.size(out)?)?;
                distinct(x, out)
            }
            Self::NormStreams { x, streams, gains, epsilon, out } => {
                divides(streams, program.size(x)?)?;
                program.has_width(out, norm(program, x, gains, epsilon)?)
            }
            Self::MixStreams { x, gates, out, cleared } => {
                divides(program.size(out)?, program.size(x)?)?;
                program.has_width(gates, program.size(x)?)?;
                program.has_width(cleared, program.size(out)?)?;
                distinct(x, out)?;
                distinct(gates, out)
            }
            Self::InjectStreams { x, gates, sum } => {
                holds(program, gates, divides(program.size(x)?, program.size(sum)?)?)?;
                distinct(x, sum)
            }
            Self::GateNgrams {
                keys_and_value,
                streams,
                key_gains,
                query_gains,
                out_gains,
                epsilon,
                sum,
                out,
            } => {
                let all = norm(program, sum, query_gains, epsilon)?;
                program.has_width(keys_and_value, all + divides(streams, all)?)?;
                program.has_width(key_gains, all)?;
                program.has_width(out_gains, all)?;
                program.has_width(out, all)
            }
            Self::BareLogits { x, head, scale } => {
                program.has_width(x, program.size(head)?.1)?;
                program.gives_logits(program.size(head)?)?;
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

fn rope(program: &Checker, frequencies: VectorId, axes: Option<Axes>, head: usize) -> Result<()> {
    let pairs = program.size(frequencies)?;
    check::that(2 * pairs <= head, || format!("a head of {head} has no {pairs} pairs to rotate"))?;
    check::that(axes.is_none() || pairs <= Axes::MOST_FREQUENCIES, || {
        format!("rope with axes takes {} frequencies, not {pairs}", Axes::MOST_FREQUENCIES)
    })
}

/// Checks that `count` numbers from `columns` on lie within a row.
fn holds(program: &Checker, Columns { of, at }: Columns, count: usize) -> Result<()> {
    let width = program.size(of)?;
    check::that(at.saturating_add(count) <= width, || {
        format!("{of} is {width} wide, so it has no {count} numbers from {at} on")
    })
}

/// Returns `whole / part`, and fails if that leaves a remainder.
fn divides(part: usize, whole: usize) -> Result<usize> {
    check::that(whole.is_multiple_of(part), || format!("{whole} is not a multiple of {part}"))?;
    Ok(whole / part)
}

fn positive(scale: f32) -> Result<()> {
    check::that(scale > 0.0, || format!("the scale is {scale}, and must be positive"))?;
    finite(scale)
}

fn valid_epsilon(epsilon: f32) -> Result<()> {
    check::that(epsilon.is_finite() && epsilon >= 0.0, || {
        format!("epsilon is {epsilon}, and must be finite and not negative")
    })
}

fn finite(scale: f32) -> Result<()> {
    check::that(scale.is_finite(), || format!("the scale is {scale}, and must be finite"))
}

fn distinct<I: PartialEq + Display>(input: I, output: I) -> Result<()> {
    check::that(input != output, || format!("{input} is both the input and the output"))
}
