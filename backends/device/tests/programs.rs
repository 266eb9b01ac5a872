//! Tests of what a program derives from its operations, and of which programs are refused.

use laneway_device::{
    Activation, Axes, Columns, DeltaHeads, ExpertShape, Gate, Heads, Indexer, KvShape, Op, Pages,
    Program, ProgramBuilder, Result, Tokens,
};

const HEADS: Heads = Heads { query: 4, kv: 2, size: 6 };
const EXPERTS: ExpertShape = ExpertShape { count: 5, per_row: 2, width: 24, inner: 3 };

/// Declares buffers and weights, and returns a list of valid operations over them.
fn sound(it: &mut ProgramBuilder) -> Vec<Op> {
    let (heads, epsilon, scale) = (HEADS, 1e-5, 1.0);
    let (sum, [x, qkv]) = (it.hidden(24), [24, 48].map(|width| it.operand(width)));
    let [gains, head_gains, frequencies] = [24, 6, 3].map(|length| it.vector(length));
    let [up, down, router] = [(48, 24), (24, 48), (5, 24)].map(|size| it.matrix(size));
    vec![
        Op::Embed { table: up, scale, out: sum },
        Op::Norm { x: sum, gains, epsilon, out: x },
        Op::LayerNorm { x: sum, gains, bias: gains, epsilon, out: x },
        Op::Matmul { x, weights: up, out: qkv },
        Op::Bias { x, bias: gains, activation: Activation::Gelu },
        Op::BiasAdd { bias: gains, sum },
        Op::NormHeads { qkv, heads, query_gains: head_gains, key_gains: head_gains, epsilon },
        Op::RopeAndCache { qkv, heads, frequencies, axes: None, kv_layer: 2 },
        Op::Attention { qkv, heads, kv_layer: 0, scale, length: None, out: x },
        Op::Gated { x, weights: it.gated((48, 24)), out: qkv },
        Op::MatmulAdd { x: qkv, weights: down, scale, sum },
        Op::Route { x, router, shape: EXPERTS, renormalise: true },
        Op::Experts { x, experts: it.experts(EXPERTS), scale, sum },
        Op::Logits { x: sum, gains, epsilon, head: up, scale },
    ]
}

fn build(mut builder: ProgramBuilder, ops: &[Op]) -> Result<Program> {
    ops.iter().for_each(|&op| builder.push(op));
    builder.build()
}

#[test]
fn a_queues_needs_come_from_the_operations() -> Result<()> {
    let mut builder = ProgramBuilder::default();
    let ops = sound(&mut builder);
    let bare = build(builder.clone(), &ops[..6])?;
    assert_eq!((bare.kv(), bare.experts(), bare.head()), (None, None, None));

    builder.push(ops[0]);
    assert_eq!([builder.end_section(), builder.end_section()], [0, 1]);
    let program = build(builder, &ops[1..])?;
    assert_eq!(program.kv(), Some(KvShape { layers: 3, heads: HEADS }));
    assert_eq!((program.experts(), program.expert_layers()), (Some(EXPERTS), 1));
    assert_eq!(program.head(), Some((48, 24)));
    assert_eq!([program.ops(0..2)?, program.ops(1..2)?], [&ops[..1], &[]]);
    assert_eq!((program.sections(), program.ops(2..3)?), (3, &ops[1..]));
    assert!(program.ops(2..4).is_err());

    let refusal = program.require(|op| !matches!(op, Op::Gated { .. })).unwrap_err();
    assert!(refusal.to_string().ends_with("no kernel for the operation `gated`"), "{refusal}");
    Ok(())
}

/// Defines `wrong!`, which sets one field of each of the named operations to a wrong value in turn, and
/// expects `$builder` to refuse `$ops` for the cause that is given.
macro_rules! define_wrong {
    ($d:tt, $builder:ident, $ops:ident) => {
        macro_rules! wrong {
            ($d cause:literal, $d value:expr => $d($d op:ident.$d field:ident),+) => {$d({
                let mut ops = $ops.clone();
                let op = ops.iter_mut().find(|op| matches!(op, Op::$d op { .. })).unwrap();
                if let Op::$d op { $d field, .. } = op {
                    *$d field = $d value;
                }
                let name = format!("`{}` in section 0", op.name());
                let error = build($builder.clone(), &ops).map(drop).expect_err(&name).to_string();
                assert!(error.contains(&name) && error.contains($d cause), "{error}");
            })+};
        }
    };
}

#[test]
fn each_wrong_argument_is_refused_with_the_operations_name() {
    let mut it = ProgramBuilder::default();
    let ops = sound(&mut it);
    let (hidden, operand, vector) = (it.hidden(7), it.operand(7), it.vector(7));
    let (matrix, gated, square) = (it.matrix((7, 7)), it.gated((7, 7)), it.matrix((24, 24)));
    let more_experts = it.experts(ExpertShape { count: 6, ..EXPERTS });
    let undeclared = it.clone().vector(24);

    define_wrong!($, it, ops);
    wrong!("width", hidden => Embed.out, Norm.x, LayerNorm.x, BiasAdd.sum, MatmulAdd.sum);
    wrong!("width", hidden => Experts.sum, Logits.x);
    wrong!("width", operand => Norm.out, LayerNorm.out, Matmul.x, Matmul.out, Bias.x, Gated.x);
    wrong!("width", operand => Gated.out, MatmulAdd.x, NormHeads.qkv, RopeAndCache.qkv);
    wrong!("width", operand => Attention.qkv, Attention.out, Route.x, Experts.x);
    wrong!("width", vector => Norm.gains, LayerNorm.gains, LayerNorm.bias, Bias.bias, BiasAdd.bias);
    wrong!("width", vector => NormHeads.query_gains, NormHeads.key_gains, Logits.gains);
    wrong!("pairs to rotate", vector => RopeAndCache.frequencies);
    wrong!("width", matrix => Embed.table, Matmul.weights, MatmulAdd.weights, Logits.head);
    wrong!("width", gated => Gated.weights);
    wrong!("the router is 24 × 24", square => Route.router);
    wrong!("an earlier operation", more_experts => Experts.experts);
    wrong!("has not been declared", undeclared => Norm.gains);
    wrong!("epsilon", -1.0 => Norm.epsilon, LayerNorm.epsilon, NormHeads.epsilon, Logits.epsilon);
    wrong!("finite", f32::NAN => Embed.scale, MatmulAdd.scale, Experts.scale, Logits.scale);
    wrong!("positive", 0.0 => Attention.scale);
    wrong!("the length is 0", Some(Tokens(0)) => Attention.length);
    wrong!("KV layers", usize::MAX => Attention.kv_layer, RopeAndCache.kv_layer);
    wrong!("number of KV heads is 0", Heads { kv: 0, ..HEADS } => NormHeads.heads);
    wrong!("4 query heads can't share 3", Heads { kv: 3, ..HEADS } => NormHeads.heads);
    wrong!("the head size, 7, is odd", Heads { size: 7, ..HEADS } => NormHeads.heads);
    wrong!("an earlier operation", Heads { query: 2, kv: 1, size: 12 } => Attention.heads);
    wrong!("can't go to 6 of 5", ExpertShape { per_row: 6, ..EXPERTS } => Route.shape);

    let refusal = |ops: &[Op]| build(it.clone(), ops).unwrap_err().to_string();
    assert!(refusal(&ops[12..]).contains("has not routed"));
    let in_place = Op::Matmul { x: operand, weights: matrix, out: operand };
    assert!(refusal(&[in_place]).contains("both the input and the output"));
    it.hidden(0);
    assert!(it.build().unwrap_err().to_string().contains("must be from 1"));
}

const DELTA: DeltaHeads =
    DeltaHeads { keys: 2, values: 4, key_size: 6, value_size: 6, rotates: false };
const INDEXER: Indexer = Indexer { heads: 3, size: 6, group: 4, groups: 2 };

/// Like [`sound`], with the operations of hybrid models.
fn sound_hybrid(it: &mut ProgramBuilder) -> Vec<Op> {
    let (heads, indexer, epsilon, scale, kv_layer, streams) = (HEADS, INDEXER, 1e-5, 1.0, 0, 2);
    let ([y, sum], [x, index, qkv, all, stacked]) =
        ([24, 48].map(|n| it.hidden(n)), [24, 24, 48, 48, 72].map(|n| it.operand(n)));
    let [gains, query_gains, frequencies, weights, bias] =
        [48, 6, 2, 3 * 48, 4].map(|n| it.vector(n));
    let (key_gains, gates, axes) =
        (query_gains, Columns { of: stacked, at: 48 }, Some(Axes { height: 1, width: 2 }));
    let [past, state] = [2 * 5 * 48, 4 * 6 * 6].map(|size| it.state_part(size));
    vec![
        Op::Convolve { x: stacked, weights, taps: 3, dilation: 5, state: past, out: qkv },
        Op::DeltaRule { qkv, gates, heads: DELTA, decay: bias, bias, state, out: x },
        Op::GatedNorm { x, gates, gate: Gate::Silu, gains: query_gains, epsilon },
        Op::RopeAndCache { qkv, heads, frequencies, axes, kv_layer },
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
        Op::SparseAttention { qkv, heads, index, indexer, kv_layer, scale, out: x },
        Op::GateEach { gates: index, out: x },
        Op::Silu { x: all, scale, out: x },
        Op::Round { x: y, out: x },
        Op::Add { x, sum: y },
        Op::Spread { x: y, out: sum },
        Op::NormStreams { x: sum, streams, gains, epsilon, out: all },
        Op::MixStreams { x: all, gates: qkv, out: x, cleared: y },
        Op::InjectStreams { x: y, gates, sum },
        Op::GateNgrams {
            keys_and_value: stacked,
            streams,
            key_gains: gains,
            query_gains: gains,
            out_gains: gains,
            epsilon,
            sum,
            out: all,
        },
        Op::BareLogits { x, head: it.matrix((5, 24)), scale },
    ]
}

#[test]
fn a_hybrid_programs_cache_comes_from_its_operations() -> Result<()> {
    let mut builder = ProgramBuilder::default();
    let ops = sound_hybrid(&mut builder);
    let program = build(builder, &ops)?;
    let size = program.cache_size(Pages(9), 3);
    assert_eq!((size.kv.layers, size.indexer, size.state_numbers), (1, Some(INDEXER), 624));
    let Op::DeltaRule { state, .. } = ops[1] else { unreachable!() };
    assert_eq!(program.state_part(state), 480..624);
    Ok(())
}

#[test]
fn each_wrong_argument_of_a_hybrid_operation_is_refused() {
    let mut it = ProgramBuilder::default();
    let ops = sound_hybrid(&mut it);
    let (hidden, operand, vector, part) =
        (it.hidden(7), it.operand(7), it.vector(7), it.state_part(7));
    let Op::DeltaRule { qkv, gates: Columns { of, .. }, out, .. } = ops[1] else { unreachable!() };

    define_wrong!($, it, ops);
    wrong!("width", hidden => Round.x, Add.sum, MixStreams.cleared, GateNgrams.sum);
    wrong!("width", operand => Convolve.out, DeltaRule.qkv, DeltaRule.out, CacheIndex.index, Add.x);
    wrong!("width", operand => SparseAttention.qkv, SparseAttention.index, SparseAttention.out);
    wrong!("width", operand => GateEach.gates, Round.out, NormStreams.out, MixStreams.gates);
    wrong!("width", operand => GateNgrams.keys_and_value, GateNgrams.out, BareLogits.x);
    wrong!("width", vector => Convolve.weights, DeltaRule.decay, DeltaRule.bias, NormStreams.gains);
    wrong!("width", vector => CacheIndex.query_gains, CacheIndex.key_gains, GateNgrams.key_gains);
    wrong!("width", vector => GateNgrams.query_gains, GateNgrams.out_gains);
    wrong!("width", part => Convolve.state, DeltaRule.state);
    wrong!("pairs to rotate", vector => CacheIndex.frequencies);
    wrong!("not a multiple", hidden => Spread.x, Spread.out, InjectStreams.x, InjectStreams.sum);
    wrong!("not a multiple", operand => GatedNorm.x, MixStreams.x, MixStreams.out);
    wrong!("has no", operand => Convolve.x, Silu.x);
    wrong!("both the input and the output", out => GateEach.gates, Silu.x, SparseAttention.index);
    wrong!("both the input and the output", qkv => Convolve.x);
    wrong!("both the input and the output", Columns { of: out, at: 0 } => DeltaRule.gates, GatedNorm.gates);
    wrong!("epsilon", -1.0 => GatedNorm.epsilon, CacheIndex.epsilon, NormStreams.epsilon, GateNgrams.epsilon);
    wrong!("finite", f32::INFINITY => Silu.scale, SparseAttention.scale, BareLogits.scale);
    wrong!("no KV layer 1", 1 => CacheIndex.kv_layer);
    wrong!("an earlier operation", Indexer { groups: 3, ..INDEXER } => SparseAttention.indexer);
    wrong!("can't share 3 key heads", DeltaHeads { keys: 3, ..DELTA } => DeltaRule.heads);
    for bad in [0, usize::MAX] {
        wrong!("rows that a convolution keeps", bad => Convolve.taps, Convolve.dilation);
        wrong!("not a multiple", bad => NormStreams.streams, GateNgrams.streams);
        wrong!("must be from 1", DeltaHeads { keys: bad, ..DELTA } => DeltaRule.heads);
        wrong!("must be from 1", DeltaHeads { value_size: bad, ..DELTA } => DeltaRule.heads);
        wrong!("must be from 1", Indexer { groups: bad, ..INDEXER } => CacheIndex.indexer);
        wrong!("don't divide 16", Indexer { group: bad, ..INDEXER } => CacheIndex.indexer);
    }
    for at in [71, usize::MAX] {
        wrong!("has no", Columns { of, at } => DeltaRule.gates, GatedNorm.gates, InjectStreams.gates);
    }

    let refusal = |it: &ProgramBuilder, ops: &[Op]| build(it.clone(), ops).unwrap_err().to_string();
    assert!(refusal(&it, &[ops[0]; 2]).contains("belongs to an earlier operation"));
    it.state_part(usize::MAX);
    assert!(refusal(&it, &ops).contains("a recurrent state has"));
}
