//! Checks of the operations that treat every row alike and multiply by no matrix.

use super::harness::{F32, Harness};
use super::outcome::Verdict;
use super::reference::{self, Table};
use super::{Named, Shape};
use crate::{Activation, Device, Op};

/// The norms' epsilon. It is large, so that a kernel which ignores it fails the check.
pub const EPSILON: f32 = 0.25;

pub fn checks<D: Device>() -> Vec<Named<D>> {
    vec![
        ("embed", |harness| harness.each_height(embed)),
        ("norm", |harness| harness.each_height(norm)),
        ("layer_norm", |harness| harness.each_height(layer_norm)),
        ("norm_heads", |harness| harness.each_height(norm_heads)),
        ("bias", |harness| harness.each_height(bias)),
        ("bias_add", |harness| harness.each_height(bias_add)),
        ("sigmoid_gate", |harness| harness.each_height(sigmoid_gate)),
    ]
}

pub fn embed<D: Device>(harness: &mut Harness<D>, rows: usize) -> Verdict {
    let Shape { width, vocabulary, .. } = harness.shape;
    let ((table, matrix), (out, _)) = (harness.matrix(vocabulary, width), harness.hidden(width));
    let mut ids = harness.ids(rows);
    ids[0] = vocabulary as u32 - 1;
    harness.builder.section([Op::Embed { table, scale: 12.0, out }]);
    let mut case = harness.load()?;
    case.in_step(&[harness.span(rows)], &ids, |case| case.run(0..1))?;

    let wanted = ids.iter().map(|&id| reference::scaled(12.0, &matrix.table[id as usize]));
    harness.judge_buffer("`embed`", (case, out), wanted, 0.0)
}

fn norm<D: Device>(harness: &mut Harness<D>, rows: usize) -> Verdict {
    let width = harness.shape.width;
    let ((x, inputs), (out, _)) = (harness.hidden(width), harness.operand(rows, width));
    let (gains, numbers) = harness.vector(width, 2.0);
    let case = harness.run(rows, Op::Norm { x, gains, epsilon: EPSILON, out })?;

    let wanted = inputs[..rows].iter().map(|row| reference::norm(row, &numbers, EPSILON));
    harness.judge_buffer("`norm`", (case, out), wanted, 1.0)
}

fn layer_norm<D: Device>(harness: &mut Harness<D>, rows: usize) -> Verdict {
    let width = harness.shape.width;
    let ((x, mut inputs), (out, _)) = (harness.hidden(width), harness.operand(rows, width));
    // A mean far from zero ruins a variance that is computed as `mean(x²) - mean(x)²`.
    inputs.iter_mut().flatten().for_each(|x| *x = (*x as f32 + 500.0).into());
    harness.contents[x].clone_from(&inputs);
    let (gains, bias) = (harness.vector(width, 2.0), harness.vector(width, 1.0));
    let op = Op::LayerNorm { x, gains: gains.0, bias: bias.0, epsilon: EPSILON, out };
    let case = harness.run(rows, op)?;

    let wanted = inputs[..rows].iter().map(|row| {
        reference::biased(&reference::norm(&reference::centred(row), &gains.1, EPSILON), &bias.1)
    });
    harness.judge_buffer("`layer_norm`", (case, out), wanted, 1.0)
}

fn norm_heads<D: Device>(harness: &mut Harness<D>, rows: usize) -> Verdict {
    let heads = harness.shape.heads;
    let (qkv, mut wanted) = harness.operand(rows, heads.qkv_width());
    let [(query_gains, query), (key_gains, key)] =
        [(); 2].map(|()| harness.vector(heads.size, 2.0));
    let op = Op::NormHeads { qkv, heads, query_gains, key_gains, epsilon: EPSILON };
    let case = harness.run(rows, op)?;

    for row in &mut wanted {
        for (number, head) in row.chunks_mut(heads.size).take(heads.query + heads.kv).enumerate() {
            let gains = if number < heads.query { &query } else { &key };
            head.copy_from_slice(&reference::norm(head, gains, EPSILON));
        }
    }
    harness.judge_buffer("`norm_heads`", (case, qkv), wanted, 1.0)
}

fn bias<D: Device>(harness: &mut Harness<D>, rows: usize) -> Verdict {
    let width = harness.shape.inner;
    // For very negative inputs, `1 + tanh` in GELU loses all its precision in f32.
    harness.negligible = 1e-5;
    // Biases with a spread of 40 would overflow the exponential in a naive GELU.
    for (activation, spread) in
        [(Activation::Identity, 1.0), (Activation::Gelu, 1.0), (Activation::Gelu, 40.0)]
    {
        let (x, inputs) = harness.operand(rows, width);
        let (bias, numbers) = harness.vector(width, spread);
        let case = harness.run(rows, Op::Bias { x, bias, activation })?;

        let mut wanted: Table = inputs.iter().map(|x| reference::biased(x, &numbers)).collect();
        if activation == Activation::Gelu {
            wanted.iter_mut().flatten().for_each(|x| *x = reference::gelu(*x));
        }
        harness.judge_buffer(&format!("`bias` with {activation:?}"), (case, x), wanted, 1.0)?;
    }
    Ok(())
}

fn bias_add<D: Device>(harness: &mut Harness<D>, rows: usize) -> Verdict {
    let width = harness.shape.width;
    let ((sum, before), (bias, numbers)) = (harness.hidden(width), harness.vector(width, 1.0));
    let case = harness.run(rows, Op::BiasAdd { bias, sum })?;

    let wanted = before[..rows].iter().map(|row| reference::biased(row, &numbers));
    harness.judge_buffer("`bias_add`", (case, sum), wanted, F32)
}

fn sigmoid_gate<D: Device>(harness: &mut Harness<D>, rows: usize) -> Verdict {
    let Shape { width, inner, .. } = harness.shape;
    // For very negative scores, the sigmoid underflows in f32.
    harness.negligible = 1e-5;
    // Scores with a spread of 100 would overflow the exponential in a naive sigmoid.
    for spread in [2.0, 100.0] {
        let ((x, inputs), (out, before)) =
            (harness.operand(rows, width), harness.operand(rows, inner));
        let (weights, numbers) = harness.vector(width, spread / (width as f32).sqrt());
        let case = harness.run(rows, Op::SigmoidGate { x, weights, out })?;

        let numbers = reference::table(&numbers, width).concat();
        let gate = |x: &[f64]| reference::sigmoid(reference::dot(x, &numbers));
        let wanted = inputs.iter().zip(&before).map(|(x, row)| reference::scaled(gate(x), row));
        harness.judge_buffer("`sigmoid_gate`", (case, out), wanted, 1.0)?;
    }
    Ok(())
}
