//! Checks of the dense matmuls: `Matmul`, `MatmulAdd`, `Gated`, `Logits` and `BareLogits`.

use super::case::SpanSpec;
use super::harness::{F32, Harness, ROWS, SPANS};
use super::outcome::{Verdict, require};
use super::reference::{self, Table};
use super::rows::EPSILON;
use super::{Named, Shape};
use crate::{Device, Op};

pub fn checks<D: Device>() -> Vec<Named<D>> {
    vec![
        ("matmul", |harness| harness.each_height(matmul)),
        ("matmul_add", |harness| harness.each_height(matmul_add)),
        ("gated", |harness| harness.each_height(gated)),
        ("logits", logits),
    ]
}

pub fn matmul<D: Device>(harness: &mut Harness<D>, rows: usize) -> Verdict {
    let Shape { width, heads, .. } = harness.shape;
    let (x, inputs) = harness.operand(rows, width);
    let (out, _) = harness.operand(rows, heads.qkv_width());
    let heights = [heads.query_width(), heads.kv_width(), heads.kv_width()];
    let stack = heights.map(|height| harness.seeded(height, width));
    let weights = harness.matrix_of(stack.to_vec());
    let case = harness.run(rows, Op::Matmul { x, weights, out })?;

    let stacked: Table = stack.iter().flat_map(|matrix| matrix.table.clone()).collect();
    let wanted = inputs.iter().map(|row| reference::product(row, &stacked));
    harness.judge_buffer("`matmul`", (case, out), wanted, 1.0)
}

pub fn gated<D: Device>(harness: &mut Harness<D>, rows: usize) -> Verdict {
    let Shape { width, inner, .. } = harness.shape;
    let ((x, inputs), (out, _)) = (harness.operand(rows, width), harness.operand(rows, inner));
    let (weights, [gate, up]) = harness.gated(inner, width);
    let case = harness.run(rows, Op::Gated { x, weights, out })?;

    let wanted = inputs.iter().map(|row| reference::gated(row, &gate.table, &up.table));
    harness.judge_buffer("`gated`", (case, out), wanted, 3.0)
}

pub fn matmul_add<D: Device>(harness: &mut Harness<D>, rows: usize) -> Verdict {
    let Shape { width, inner, .. } = harness.shape;
    let ((x, inputs), (sum, before)) = (harness.operand(rows, inner), harness.hidden(width));
    let (weights, down) = harness.matrix(width, inner);
    let case = harness.run(rows, Op::MatmulAdd { x, weights, scale: 0.75, sum })?;

    let wanted = before.into_iter().zip(&inputs).map(|(mut sum, row)| {
        reference::add(&mut sum, 0.75, &reference::product(row, &down.table));
        sum
    });
    harness.judge_buffer("`matmul_add`", (case, sum), wanted, F32)
}

pub fn logits<D: Device>(harness: &mut Harness<D>) -> Verdict {
    logits_with(harness, true)
}

/// Checks `Logits` if there is a `norm`, and otherwise `BareLogits`.
pub fn logits_with<D: Device>(harness: &mut Harness<D>, norm: bool) -> Verdict {
    // Each pair is a span's height, and whether the span wants logits.
    logits_of(harness, norm, &[(1, true)])?;
    logits_of(harness, norm, &[(4, false)])?;
    logits_of(harness, norm, &[(3, true), (70, false), (1, true), (9, true)])?;
    logits_of(harness, norm, &[(1, true); SPANS])
}

fn logits_of<D: Device>(harness: &mut Harness<D>, norm: bool, spans: &[(usize, bool)]) -> Verdict {
    let (Shape { width, vocabulary, .. }, scale) = (harness.shape, 0.5);
    let (head, matrix) = harness.matrix(vocabulary, width);
    let (op, inputs) = if norm {
        let ((x, inputs), (gains, numbers)) = (harness.hidden(width), harness.vector(width, 1.0));
        let normed = inputs.iter().map(|row| reference::norm(row, &numbers, EPSILON)).collect();
        (Op::Logits { x, gains, epsilon: EPSILON, head, scale }, normed)
    } else {
        let (x, inputs) = harness.operand(ROWS, width);
        (Op::BareLogits { x, head, scale }, inputs)
    };
    let logits = harness.builder.section([op]);
    let (nothing, mut case) = (harness.builder.section([]), harness.load()?);
    let step = spans.iter().map(|&(rows, output)| SpanSpec { output, ..harness.span(rows) });
    let found = case.step(&step.collect::<Vec<_>>(), logits)?;
    let again = case.step(&[harness.span(1)], nothing)?;
    require(again.is_empty(), || "`finish` gave logits that nobody asked for".into())?;

    let (mut wanted, mut end) = (Table::new(), 0);
    for &(rows, output) in spans {
        end += rows;
        wanted.extend(
            output.then(|| {
                reference::scaled(0.5, &reference::product(&inputs[end - 1], &matrix.table))
            }),
        );
    }
    require(found.len() == wanted.len() * vocabulary, || {
        format!("`finish` gave {} logits for {} outputs", found.len(), wanted.len())
    })?;
    let (what, roundings) = (format!("`{}`", op.name()), if norm { 2.0 } else { F32 });
    harness.judge(&what, &reference::table(&found, vocabulary), &wanted, roundings)
}
