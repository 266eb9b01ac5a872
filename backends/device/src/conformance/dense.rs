//! The operations that treat every row alike.

use super::reference::{self, Table};
use super::rig::{Part, ROWS, Rig};
use crate::{Device, Queue, Result, Shape, Target};

/// Results that stay in f32 are allowed this share of a rounding to bf16.
const F32: f64 = 0.01;

pub fn check<D: Device>(rig: &mut Rig<D>) -> Result<()> {
    for rows in [1, 2, 3, 4, 5, 6, 7, 17, 65, ROWS] {
        rig.begin(&[rig.part(rows)])?;
        embed(rig, rows)?;
        copy(rig, rows)?;
        norm(rig, rows)?;
        products(rig, rows)?;
        assert!(rig.queue.finish()?.is_empty(), "`finish` gave logits that nobody asked for");
    }
    logits(rig, &[(1, true)])?;
    logits(rig, &[(4, false)])?;
    logits(rig, &[(3, true), (70, false), (1, true), (9, true)])?;
    logits(rig, &[(1, true); 8])
}

fn embed<D: Device>(rig: &mut Rig<D>, rows: usize) -> Result<()> {
    let Shape { width, vocabulary, .. } = rig.shape;
    let (weights, (mut out, before)) = (rig.weights(vocabulary, width), rig.hidden(width)?);
    let mut ids: Vec<u32> = (0..rows).map(|_| rig.below(vocabulary) as u32).collect();
    ids[0] = vocabulary as u32 - 1;
    rig.upload(&ids, Target::Ids)?;
    rig.queue.embed(&rig.device.matrix(&[weights.tensor()])?, 12.0, &mut out)?;

    let wanted = ids.iter().map(|&id| reference::scaled(12.0, &weights.table[id as usize]));
    let found = rig.read(&out, width)?;
    rig.judge("`embed`", &found, &wanted.collect(), 0.0);
    rig.untouched("`embed`", &before, &found, rows);
    Ok(())
}

fn copy<D: Device>(rig: &mut Rig<D>, rows: usize) -> Result<()> {
    let width = rig.shape.width;
    let ((from, numbers), (mut to, mut wanted)) = (rig.hidden(width)?, rig.hidden(width)?);
    let [start, at] = [(); 2].map(|()| rig.below(ROWS + 2 - rows));
    rig.queue.copy(&from, start..start + rows, &mut to, at)?;
    wanted[at..at + rows].clone_from_slice(&numbers[start..start + rows]);
    let found = rig.read(&to, width)?;
    rig.judge("`copy`", &found, &wanted, 0.0);
    Ok(())
}

fn norm<D: Device>(rig: &mut Rig<D>, rows: usize) -> Result<()> {
    let width = rig.shape.width;
    let ((x, numbers), (mut out, before)) = (rig.hidden(width)?, rig.operand(width)?);
    // An epsilon so large that leaving it out would show.
    let (gains, epsilon) = (rig.numbers(width, 2.0), 0.25);
    rig.queue.norm(&x, &rig.device.vector(&gains)?, epsilon, &mut out)?;

    let wanted = numbers[..rows].iter().map(|row| reference::norm(row, &gains, epsilon));
    let found = rig.read_operand(&out, width)?;
    rig.judge("`norm`", &found, &wanted.collect(), 1.0);
    rig.untouched("`norm`", &before, &found, rows);
    Ok(())
}

fn products<D: Device>(rig: &mut Rig<D>, rows: usize) -> Result<()> {
    let Shape { width, inner, heads, .. } = rig.shape;
    let (x, inputs) = rig.operand(width)?;
    let inputs = &inputs[..rows];

    let heights = [heads.query_width(), heads.kv_width(), heads.kv_width()];
    let parts = heights.map(|height| rig.weights(height, width));
    let matrix = rig.device.matrix(&parts.each_ref().map(|part| part.tensor()))?;
    let stacked: Table = parts.into_iter().flat_map(|part| part.table).collect();
    let mut out = rig.blank_operand(stacked.len())?;
    let before = rig.read_operand(&out, stacked.len())?;
    rig.queue.matmul(&x, &matrix, &mut out)?;
    let wanted = inputs.iter().map(|row| reference::product(row, &stacked));
    let found = rig.read_operand(&out, stacked.len())?;
    rig.judge("`matmul`", &found, &wanted.collect(), 1.0);
    rig.untouched("`matmul`", &before, &found, rows);

    let [gate, up] = [(); 2].map(|()| rig.weights(inner, width));
    let mut out = rig.blank_operand(inner)?;
    let before = rig.read_operand(&out, inner)?;
    rig.queue.gated(&x, &rig.device.gated(gate.tensor(), up.tensor())?, &mut out)?;
    let wanted = inputs.iter().map(|row| reference::gated(row, &gate.table, &up.table));
    let gated = rig.read_operand(&out, inner)?;
    rig.judge("`gated`", &gated, &wanted.collect(), 3.0);
    rig.untouched("`gated`", &before, &gated, rows);

    let (down, (mut sum, before)) = (rig.weights(width, inner), rig.hidden(width)?);
    rig.queue.matmul_add(&out, &rig.device.matrix(&[down.tensor()])?, 0.75, &mut sum)?;
    let mut wanted = before[..rows].to_vec();
    for (sum, row) in wanted.iter_mut().zip(&gated) {
        reference::add(sum, 0.75, &reference::product(row, &down.table));
    }
    let found = rig.read(&sum, width)?;
    rig.judge("`matmul_add`", &found, &wanted, F32);
    rig.untouched("`matmul_add`", &before, &found, rows);
    Ok(())
}

/// Each span is its height, and whether it has an output.
fn logits<D: Device>(rig: &mut Rig<D>, spans: &[(usize, bool)]) -> Result<()> {
    let Shape { width, vocabulary, .. } = rig.shape;
    let parts = spans.iter().map(|&(rows, output)| Part { output, ..rig.part(rows) });
    rig.begin(&parts.collect::<Vec<_>>())?;
    let (x, numbers) = rig.hidden(width)?;
    let (head, gains) = (rig.weights(vocabulary, width), rig.numbers(width, 1.0));
    let (matrix, vector) = (rig.device.matrix(&[head.tensor()])?, rig.device.vector(&gains)?);
    rig.queue.logits(&x, &vector, 0.25, &matrix, 0.5)?;
    let found = rig.queue.finish()?.to_vec();

    let (mut wanted, mut end) = (Table::new(), 0);
    for &(rows, output) in spans {
        end += rows;
        let normed = reference::norm(&numbers[end - 1], &gains, 0.25);
        wanted.extend(
            output.then(|| reference::scaled(0.5, &reference::product(&normed, &head.table))),
        );
    }
    assert_eq!(found.len(), wanted.len() * vocabulary, "the number of logits for {spans:?}");
    rig.judge("`logits`", &reference::table(&found, vocabulary), &wanted, 2.0);
    Ok(())
}
