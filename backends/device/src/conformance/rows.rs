//! The operations that treat every row alike and multiply by no matrix.

use super::outcome::Verdict;
use super::reference::{self, Table};
use super::rig::{F32, ROWS, Rig};
use crate::{Activation, Bytes, Device, Queue, Shape, Target};

/// So large that leaving it out would show.
pub const EPSILON: f32 = 0.25;

pub fn embed<D: Device>(rig: &mut Rig<D>, rows: usize) -> Verdict {
    let Shape { width, vocabulary, .. } = rig.shape;
    let (weights, (mut out, before)) = (rig.weights(vocabulary, width), rig.hidden(width)?);
    let mut ids: Vec<u32> = (0..rows).map(|_| rig.dice.below(vocabulary) as u32).collect();
    ids[0] = vocabulary as u32 - 1;
    rig.upload(&ids, Target::Ids)?;
    rig.queue.embed(&rig.device.matrix(&[weights.tensor()])?, 12.0, &mut out)?;

    let wanted = ids.iter().map(|&id| reference::scaled(12.0, &weights.table[id as usize]));
    let found = rig.read(&out, width)?;
    rig.judge_step("`embed`", [&before, &found, &wanted.collect()], 0.0)
}

pub fn copy<D: Device>(rig: &mut Rig<D>, rows: usize) -> Verdict {
    let width = rig.shape.width;
    let ((from, numbers), (mut to, mut wanted)) = (rig.hidden(width)?, rig.hidden(width)?);
    let [start, at] = [(); 2].map(|()| rig.dice.below(ROWS + 2 - rows));
    rig.queue.copy(&from, start..start + rows, &mut to, at)?;
    wanted[at..at + rows].clone_from_slice(&numbers[start..start + rows]);
    let found = rig.read(&to, width)?;
    rig.judge("`copy`", &found, &wanted, 0.0)
}

pub fn upload_rows<D: Device>(rig: &mut Rig<D>, rows: usize) -> Verdict {
    let width = rig.shape.width;
    let ((mut to, mut wanted), values) = (rig.hidden(width)?, rig.dice.numbers(rows * width, 1.0));
    let mut slot = rig.device.pinned(Bytes::of(size_of_val(&*values)))?;
    let at = rig.dice.below(ROWS + 2 - rows);
    rig.queue.upload_rows(&mut slot, &values, &mut to, at)?;
    wanted[at..at + rows].clone_from_slice(&reference::table(&values, width));
    let found = rig.read(&to, width)?;
    rig.judge("`upload_rows`", &found, &wanted, 0.0)
}

pub fn download_rows<D: Device>(rig: &mut Rig<D>, rows: usize) -> Verdict {
    let width = rig.shape.width;
    let ((from, numbers), mut values) = (rig.hidden(width)?, vec![0.0; rows * width]);
    let mut slot = rig.device.pinned(Bytes::of(size_of_val(&*values)))?;
    let at = rig.dice.below(ROWS + 2 - rows);
    rig.queue.finish()?;
    rig.queue.download_rows(&mut slot, &from, at, &mut values)?;
    let found = reference::table(&values, width);
    rig.judge("`download_rows`", &found, &numbers[at..at + rows].to_vec(), 0.0)
}

pub fn upload_pixels<D: Device>(rig: &mut Rig<D>, rows: usize) -> Verdict {
    let width = rig.shape.width;
    let ((mut out, before), bytes) = (rig.operand(width)?, rig.dice.bytes(rows * width));
    let mut slot = rig.device.pinned(Bytes::of(bytes.len()))?;
    rig.queue.upload_pixels(&mut slot, &bytes, &mut out)?;

    let numbers: Vec<f32> = bytes.iter().map(|&byte| f32::from(byte) - 127.5).collect();
    let found = rig.read_operand(&out, width)?;
    rig.judge_step("`upload_pixels`", [&before, &found, &reference::table(&numbers, width)], 0.0)
}

pub fn norm<D: Device>(rig: &mut Rig<D>, rows: usize) -> Verdict {
    let width = rig.shape.width;
    let ((x, numbers), (mut out, before)) = (rig.hidden(width)?, rig.operand(width)?);
    let (vector, gains) = rig.vector(width, 2.0)?;
    rig.queue.norm(&x, &vector, EPSILON, &mut out)?;

    let wanted = numbers[..rows].iter().map(|row| reference::norm(row, &gains, EPSILON));
    let found = rig.read_operand(&out, width)?;
    rig.judge_step("`norm`", [&before, &found, &wanted.collect()], 1.0)
}

pub fn layer_norm<D: Device>(rig: &mut Rig<D>, rows: usize) -> Verdict {
    let width = rig.shape.width;
    let ((mut x, _), (mut out, before)) = (rig.hidden(width)?, rig.operand(width)?);
    // A mean far from zero, which a variance taken as `mean(x²) - mean(x)²` doesn't survive.
    let numbers: Vec<f32> = rig.dice.numbers(rows * width, 1.0).iter().map(|x| x + 500.0).collect();
    rig.queue.write(&mut x, &numbers)?;
    let (gains, bias) = (rig.vector(width, 2.0)?, rig.vector(width, 1.0)?);
    rig.queue.layer_norm(&x, &gains.0, &bias.0, EPSILON, &mut out)?;

    let wanted = reference::table(&numbers, width).into_iter().map(|row| {
        reference::biased(&reference::norm(&reference::centred(&row), &gains.1, EPSILON), &bias.1)
    });
    let found = rig.read_operand(&out, width)?;
    rig.judge_step("`layer_norm`", [&before, &found, &wanted.collect()], 1.0)
}

pub fn norm_heads<D: Device>(rig: &mut Rig<D>, rows: usize) -> Verdict {
    let heads = rig.shape.heads;
    let (mut qkv, before) = rig.operand(heads.qkv_width())?;
    let (query, key) = (rig.vector(heads.size, 2.0)?, rig.vector(heads.size, 2.0)?);
    rig.queue.norm_heads(&mut qkv, &query.0, &key.0, EPSILON)?;

    let mut wanted = before[..rows].to_vec();
    for row in &mut wanted {
        for (number, head) in row.chunks_mut(heads.size).take(heads.query + heads.kv).enumerate() {
            let gains = if number < heads.query { &query.1 } else { &key.1 };
            head.copy_from_slice(&reference::norm(head, gains, EPSILON));
        }
    }
    let found = rig.read_operand(&qkv, heads.qkv_width())?;
    rig.judge_step("`norm_heads`", [&before, &found, &wanted], 1.0)
}

pub fn bias<D: Device>(rig: &mut Rig<D>, rows: usize) -> Verdict {
    let width = rig.shape.inner;
    // The widest spread overflows a careless exponential.
    for (activation, spread) in
        [(Activation::Identity, 1.0), (Activation::Gelu, 1.0), (Activation::Gelu, 40.0)]
    {
        let ((mut x, before), (vector, bias)) = (rig.operand(width)?, rig.vector(width, spread)?);
        rig.queue.bias(&mut x, &vector, activation)?;

        let mut wanted: Table =
            before[..rows].iter().map(|x| reference::biased(x, &bias)).collect();
        if activation == Activation::Gelu {
            wanted.iter_mut().flatten().for_each(|x| *x = reference::gelu(*x));
        }
        let mut found = rig.read_operand(&x, width)?;
        // Far below zero the result is a difference that f32 can't hold, and is as good as zero.
        for (found, wanted) in found.iter_mut().flatten().zip(wanted.iter().flatten()) {
            *found = if (*found - wanted).abs() < 1e-5 { *wanted } else { *found };
        }
        rig.judge_step(&format!("`bias` with {activation:?}"), [&before, &found, &wanted], 1.0)?;
    }
    Ok(())
}

pub fn bias_add<D: Device>(rig: &mut Rig<D>, rows: usize) -> Verdict {
    let width = rig.shape.width;
    let ((mut sum, before), (vector, bias)) = (rig.hidden(width)?, rig.vector(width, 1.0)?);
    rig.queue.bias_add(&vector, &mut sum)?;

    let wanted = before[..rows].iter().map(|row| reference::biased(row, &bias));
    let found = rig.read(&sum, width)?;
    rig.judge_step("`bias_add`", [&before, &found, &wanted.collect()], F32)
}
