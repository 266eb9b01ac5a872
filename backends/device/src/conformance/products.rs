//! The products with one matrix.

use super::outcome::{Verdict, require};
use super::reference::{self, Table};
use super::rig::{F32, Part, Rig, SPANS};
use super::rows::EPSILON;
use crate::{Device, Queue, Shape};

pub fn matmul<D: Device>(rig: &mut Rig<D>, rows: usize) -> Verdict {
    let Shape { width, heads, .. } = rig.shape;
    let ((x, inputs), (mut out, before)) = (rig.operand(width)?, rig.operand(heads.qkv_width())?);
    let heights = [heads.query_width(), heads.kv_width(), heads.kv_width()];
    let parts = heights.map(|height| rig.weights(height, width));
    let matrix = rig.device.matrix(&parts.each_ref().map(|part| part.tensor()))?;
    rig.queue.matmul(&x, &matrix, &mut out)?;

    let stacked: Table = parts.into_iter().flat_map(|part| part.table).collect();
    let wanted = inputs[..rows].iter().map(|row| reference::product(row, &stacked));
    let found = rig.read_operand(&out, stacked.len())?;
    rig.judge_step("`matmul`", [&before, &found, &wanted.collect()], 1.0)
}

pub fn gated<D: Device>(rig: &mut Rig<D>, rows: usize) -> Verdict {
    let Shape { width, inner, .. } = rig.shape;
    let ((x, inputs), (mut out, before)) = (rig.operand(width)?, rig.operand(inner)?);
    let [gate, up] = [(); 2].map(|()| rig.weights(inner, width));
    rig.queue.gated(&x, &rig.device.gated(gate.tensor(), up.tensor())?, &mut out)?;

    let wanted = inputs[..rows].iter().map(|row| reference::gated(row, &gate.table, &up.table));
    let found = rig.read_operand(&out, inner)?;
    rig.judge_step("`gated`", [&before, &found, &wanted.collect()], 3.0)
}

pub fn matmul_add<D: Device>(rig: &mut Rig<D>, rows: usize) -> Verdict {
    let Shape { width, inner, .. } = rig.shape;
    let ((x, inputs), (mut sum, before)) = (rig.operand(inner)?, rig.hidden(width)?);
    let down = rig.weights(width, inner);
    rig.queue.matmul_add(&x, &rig.device.matrix(&[down.tensor()])?, 0.75, &mut sum)?;

    let mut wanted = before[..rows].to_vec();
    for (sum, row) in wanted.iter_mut().zip(&inputs) {
        reference::add(sum, 0.75, &reference::product(row, &down.table));
    }
    let found = rig.read(&sum, width)?;
    rig.judge_step("`matmul_add`", [&before, &found, &wanted], F32)
}

pub fn logits<D: Device>(rig: &mut Rig<D>) -> Verdict {
    logits_of(rig, &[(1, true)])?;
    logits_of(rig, &[(4, false)])?;
    logits_of(rig, &[(3, true), (70, false), (1, true), (9, true)])?;
    logits_of(rig, &[(1, true); SPANS])?;
    // The next step must not give them again.
    rig.step(1, |_, _| Ok(()))
}

/// Each span is its height, and whether it has an output.
fn logits_of<D: Device>(rig: &mut Rig<D>, spans: &[(usize, bool)]) -> Verdict {
    let Shape { width, vocabulary, .. } = rig.shape;
    let parts = spans.iter().map(|&(rows, output)| Part { output, ..rig.part(rows) });
    rig.begin(&parts.collect::<Vec<_>>())?;
    let (x, numbers) = rig.hidden(width)?;
    let (head, (vector, gains)) = (rig.weights(vocabulary, width), rig.vector(width, 1.0)?);
    let matrix = rig.device.matrix(&[head.tensor()])?;
    rig.queue.logits(&x, &vector, EPSILON, &matrix, 0.5)?;
    let found = rig.queue.finish()?.to_vec();

    let (mut wanted, mut end) = (Table::new(), 0);
    for &(rows, output) in spans {
        end += rows;
        let normed = reference::norm(&numbers[end - 1], &gains, EPSILON);
        wanted.extend(
            output.then(|| reference::scaled(0.5, &reference::product(&normed, &head.table))),
        );
    }
    require(found.len() == wanted.len() * vocabulary, || {
        format!("`finish` gave {} logits for {} outputs", found.len(), wanted.len())
    })?;
    rig.judge("`logits`", &reference::table(&found, vocabulary), &wanted, 2.0)
}
