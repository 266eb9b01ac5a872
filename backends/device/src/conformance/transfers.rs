//! Checks of the copies between buffers, and between a buffer and the host.

use super::Named;
use super::harness::{Harness, ROWS};
use super::outcome::Verdict;
use super::reference;
use crate::{Bytes, Device, Queue};

pub fn checks<D: Device>() -> Vec<Named<D>> {
    vec![
        ("copy", |harness| harness.each_height(copy)),
        ("upload_rows", |harness| harness.each_height(upload_rows)),
        ("download_rows", |harness| harness.each_height(download_rows)),
        ("upload_pixels", |harness| harness.each_height(upload_pixels)),
    ]
}

fn copy<D: Device>(harness: &mut Harness<D>, rows: usize) -> Verdict {
    let width = harness.shape.width;
    let ((_, numbers), (to, mut wanted)) = (harness.hidden(width), harness.hidden(width));
    let [start, at] = [(); 2].map(|()| harness.rng.below(ROWS + 2 - rows));
    let mut case = harness.load()?;
    case.begin(&[harness.span(rows)], &[])?;
    let (source, target) = case.buffers.hidden.split_at_mut(1);
    case.queue.copy(&source[0], start..start + rows, &mut target[0], at)?;
    case.queue.finish()?;

    wanted[at..at + rows].clone_from_slice(&numbers[start..start + rows]);
    harness.judge("`copy`", &case.read(to)?, &wanted, 0.0)
}

fn upload_rows<D: Device>(harness: &mut Harness<D>, rows: usize) -> Verdict {
    let width = harness.shape.width;
    let ((to, mut wanted), values) =
        (harness.hidden(width), harness.rng.numbers(rows * width, 1.0));
    let mut slot = harness.device.pinned(Bytes::of(size_of_val(&*values)))?;
    let (at, mut case) = (harness.rng.below(ROWS + 2 - rows), harness.load()?);
    case.begin(&[harness.span(rows)], &[])?;
    case.queue.upload_rows(&mut slot, &values, &mut case.buffers[to], at)?;
    case.queue.finish()?;

    wanted[at..at + rows].clone_from_slice(&reference::table(&values, width));
    harness.judge("`upload_rows`", &case.read(to)?, &wanted, 0.0)
}

fn download_rows<D: Device>(harness: &mut Harness<D>, rows: usize) -> Verdict {
    let width = harness.shape.width;
    let ((from, numbers), mut values) = (harness.hidden(width), vec![0.0; rows * width]);
    let mut slot = harness.device.pinned(Bytes::of(size_of_val(&*values)))?;
    let (at, mut case) = (harness.rng.below(ROWS + 2 - rows), harness.load()?);
    case.queue.download_rows(&mut slot, &case.buffers[from], at, &mut values)?;

    let found = reference::table(&values, width);
    harness.judge("`download_rows`", &found, &numbers[at..at + rows].to_vec(), 0.0)
}

fn upload_pixels<D: Device>(harness: &mut Harness<D>, rows: usize) -> Verdict {
    let width = harness.shape.width;
    let ((out, _), bytes) = (harness.operand(rows, width), harness.rng.bytes(rows * width));
    let (mut slot, mut case) = (harness.device.pinned(Bytes::of(bytes.len()))?, harness.load()?);
    case.begin(&[harness.span(rows)], &[])?;
    case.queue.upload_pixels(&mut slot, &bytes, &mut case.buffers[out])?;
    case.queue.finish()?;

    let numbers: Vec<f32> = bytes.iter().map(|&byte| f32::from(byte) - 127.5).collect();
    let wanted = reference::table(&numbers, width);
    harness.judge_buffer("`upload_pixels`", (case, out), wanted, 0.0)
}
