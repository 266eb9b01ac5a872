//! Two small hybrid decoders, for the check that batching changes no bit.

use super::HybridShape;
use crate::conformance::attention::sharp_scale;
use crate::conformance::harness::Harness;
use crate::conformance::outcome::Verdict;
use crate::conformance::same_answer::{self, Prompts};
use crate::{Columns, Device, Gate, HiddenId, Lane, Op, OperandId};

const PROMPTS: Prompts = Prompts { lengths: [100, 1, 66, 9], chunks: &[2, 20, 75] };
const EPSILON: f32 = 1e-5;

pub fn with_state<D: Device>(harness: &mut Harness<D>, shape: &HybridShape) -> Verdict {
    same_answer::is_promised(harness)?;
    answer(harness, shape, delta_net).map(drop)
}

pub fn with_sparse_attention<D: Device>(harness: &mut Harness<D>, shape: &HybridShape) -> Verdict {
    same_answer::is_promised(harness)?;
    answer(harness, shape, sparse_streams).map(drop)
}

/// Runs both checks, and returns the bits of both answers.
pub fn bits<D: Device>(harness: &mut Harness<D>, shape: &HybridShape) -> Verdict<Vec<u32>> {
    Ok([answer(harness, shape, delta_net)?, answer(harness, shape, sparse_streams)?].concat())
}

/// Gives each operation of a `decoder` a section of its own, after an embedding, and checks its answer.
fn answer<D: Device>(
    harness: &mut Harness<D>,
    shape: &HybridShape,
    decoder: fn(&mut Harness<D>, &HybridShape, HiddenId) -> Vec<Op>,
) -> Verdict<Vec<u32>> {
    let (out, _) = harness.hidden(shape.width);
    let (table, _) = harness.matrix(harness.shape.vocabulary, shape.width);
    for op in [Op::Embed { table, scale: 8.0, out }].into_iter().chain(decoder(harness, shape, out))
    {
        harness.builder.section([op]);
    }
    let read = harness.load_for(PROMPTS.lengths.len())?;
    let decode = harness.open(&read.loaded, Lane::Decode)?;
    same_answer::compare(harness, [read, decode], &PROMPTS)
}

/// A product of `x`, which is `inputs` wide, into a new operand.
fn matmul<D: Device>(
    harness: &mut Harness<D>,
    x: OperandId,
    (outputs, inputs): (usize, usize),
) -> (Op, OperandId) {
    let (out, weights) = (harness.operand(0, outputs).0, harness.matrix(outputs, inputs).0);
    (Op::Matmul { x, weights, out }, out)
}

/// One delta net, whose projections are stacked as in a model, and a head.
fn delta_net<D: Device>(harness: &mut Harness<D>, shape: &HybridShape, sum: HiddenId) -> Vec<Op> {
    let HybridShape { width, delta: heads, convolution: [taps, dilation], .. } = *shape;
    let (channels, inner, epsilon) = (heads.qkv_width(), heads.value_width(), EPSILON);
    let [x, qkv, out] = [width, channels, inner].map(|width| harness.operand(0, width).0);
    let (project, of) =
        matmul(harness, x, (channels + inner + (2 * heads.values).next_multiple_of(8), width));
    let lengths = [width, taps * channels, heads.values, heads.value_size];
    let [gains, weights, bias, head_gains] = lengths.map(|length| harness.vector(length, 1.0).0);
    let decay = harness.vector_of(vec![-0.05; heads.values]);
    let [output, head] =
        [(width, inner), (harness.shape.vocabulary, width)].map(|it| harness.matrix(it.0, it.1).0);
    let parts = [(taps - 1) * dilation * channels, heads.state_numbers()];
    let [past, state] = parts.map(|size| harness.builder.state_part(size));
    let [z, gates] = [channels, channels + inner].map(|at| Columns { of, at });
    vec![
        Op::Norm { x: sum, gains, epsilon, out: x },
        project,
        Op::Convolve { x: of, weights, taps, dilation, state: past, out: qkv },
        Op::DeltaRule { qkv, gates, heads, decay, bias, state, out },
        Op::GatedNorm { x: out, gates: z, gate: Gate::Silu, gains: head_gains, epsilon },
        Op::MatmulAdd { x: out, weights: output, scale: 1.0, sum },
        Op::Logits { x: sum, gains, epsilon, head, scale: 0.3 },
    ]
}

/// An n-gram block without its convolution, gated sparse attention between residual streams, and a head.
fn sparse_streams<D: Device>(
    harness: &mut Harness<D>,
    shape: &HybridShape,
    y: HiddenId,
) -> Vec<Op> {
    let HybridShape { width, streams, heads, indexer, .. } = *shape;
    let (all, axes, epsilon, kv_layer) = (streams * width, shape.axes(), EPSILON, 0);
    let (sum, _) = harness.hidden(all);
    let [x, normed, low, out] =
        [width, all, 16, heads.query_width()].map(|width| harness.operand(0, width).0);
    let (look_up, keys_and_value) = matmul(harness, x, (all + width, width));
    let (down, lowered) = matmul(harness, normed, (16 + streams.next_multiple_of(8), all));
    let (up, gates) = matmul(harness, low, (all, 16));
    let [(project, qkv), (project_index, index), (project_gates, output_gates)] =
        [heads.qkv_width(), indexer.width(), heads.query_width()]
            .map(|it| matmul(harness, x, (it, width)));
    let [gains, query_gains, key_gains] =
        [all, indexer.size, indexer.size].map(|it| harness.vector(it, 1.0).0);
    let frequencies = harness.vector_of(shape.rope());
    let sizes = [(width, heads.query_width()), (harness.shape.vocabulary, width)];
    let [output, head] = sizes.map(|it| harness.matrix(it.0, it.1).0);
    let mix = [
        Op::NormStreams { x: sum, streams, gains, epsilon, out: normed },
        down,
        Op::Silu { x: lowered, scale: 0.25, out: low },
        up,
        Op::MixStreams { x: normed, gates, out: x, cleared: y },
    ];
    let ngrams = [
        Op::Spread { x: y, out: sum },
        Op::Round { x: y, out: x },
        look_up,
        Op::GateNgrams {
            keys_and_value,
            streams,
            key_gains: gains,
            query_gains: gains,
            out_gains: gains,
            epsilon,
            sum,
            out: normed,
        },
        Op::Add { x: normed, sum },
    ];
    let attention = [
        project,
        project_gates,
        Op::RopeAndCache { qkv, heads, frequencies, axes, kv_layer },
        project_index,
        Op::CacheIndex {
            index,
            indexer,
            query_gains,
            key_gains,
            epsilon,
            frequencies,
            axes,
            kv_layer,
        },
        Op::SparseAttention {
            qkv,
            heads,
            index,
            indexer,
            kv_layer,
            scale: sharp_scale(heads),
            out,
        },
        Op::GateEach { gates: output_gates, out },
        Op::MatmulAdd { x: out, weights: output, scale: 4.0, sum: y },
        Op::InjectStreams { x: y, gates: Columns { of: lowered, at: 16 }, sum },
    ];
    // The check compares `y` at every position, so the last mix is added to it.
    let head = [Op::Add { x, sum: y }, Op::BareLogits { x, head, scale: 0.3 }];
    [&ngrams[..], &mix, &attention, &mix, &head].concat()
}
