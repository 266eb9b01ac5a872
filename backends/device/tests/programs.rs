//! Tests of what a program derives from its operations, and of which programs are refused.

use laneway_device::{
    Activation, ExpertShape, Heads, KvShape, Op, Program, ProgramBuilder, Result, Tokens,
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

#[test]
fn each_wrong_argument_is_refused_with_the_operations_name() {
    let mut it = ProgramBuilder::default();
    let ops = sound(&mut it);
    let (hidden, operand, vector) = (it.hidden(7), it.operand(7), it.vector(7));
    let (matrix, gated, square) = (it.matrix((7, 7)), it.gated((7, 7)), it.matrix((24, 24)));
    let more_experts = it.experts(ExpertShape { count: 6, ..EXPERTS });
    let undeclared = it.clone().vector(24);

    // Sets one field of each of the named operations to a wrong value, in turn.
    macro_rules! wrong {
        ($cause:literal, $value:expr => $($op:ident.$field:ident),+) => {$({
            let mut ops = ops.clone();
            let op = ops.iter_mut().find(|op| matches!(op, Op::$op { .. })).unwrap();
            if let Op::$op { $field, .. } = op {
                *$field = $value;
            }
            let name = format!("`{}` in section 0", op.name());
            let error = build(it.clone(), &ops).map(drop).expect_err(&name).to_string();
            assert!(error.contains(&name) && error.contains($cause), "{error}");
        })+};
    }
    wrong!("width", hidden => Embed.out, Norm.x, LayerNorm.x, BiasAdd.sum, MatmulAdd.sum);
    wrong!("width", hidden => Experts.sum, Logits.x);
    wrong!("width", operand => Norm.out, LayerNorm.out, Matmul.x, Matmul.out, Bias.x, Gated.x);
    wrong!("width", operand => Gated.out, MatmulAdd.x, NormHeads.qkv, RopeAndCache.qkv);
    wrong!("width", operand => Attention.qkv, Attention.out, Route.x, Experts.x);
    wrong!("width", vector => Norm.gains, LayerNorm.gains, LayerNorm.bias, Bias.bias, BiasAdd.bias);
    wrong!("width", vector => NormHeads.query_gains, NormHeads.key_gains, Logits.gains);
    wrong!("width", vector => RopeAndCache.frequencies);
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
