//! The range of each number in a profile. The upper bounds keep a simulation's own memory small.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use super::costs::{Curve, Seconds};
use super::file::{Device, Encoder, Experts, File, Recurrence};

/// The range of any term of a step's time. A figure of over an hour must be in the wrong unit.
const SECONDS: RangeInclusive<f64> = 0.0..=3600.0;

/// Fails with a message about the first key that is out of range.
pub(super) fn ranges(file: &File) -> Result<(), String> {
    device(&file.device)?;
    seconds(&file.seconds)?;
    within("beside.read", file.beside.read, 1.0..=1000.0)?;
    within("beside.decode", file.beside.decode, 1.0..=1000.0)?;
    within("bytes_per_second.link", file.bytes_per_second.link, 1e3..=f64::INFINITY)?;
    within("bytes_per_second.pinning", file.bytes_per_second.pinning, 1e3..=f64::INFINITY)?;
    file.recurrence.iter().try_for_each(|it| recurrence(it, &file.device))?;
    file.encoder.iter().try_for_each(|it| encoder(it, file))?;
    file.experts.iter().try_for_each(|it| experts(it, &file.device))
}

fn device(device: &Device) -> Result<(), String> {
    within("the length of device.layers", device.layers.len(), 1..=64)?;
    device.layers.iter().try_for_each(|&layers| within("device.layers", layers, 1..=4096))?;
    within("device.batch_groups", device.batch_groups, 1..=64)?;
    within("device.slots", device.slots, 1..=1 << 16)?;
    within("device.context", device.context, 2..=1 << 24)?;
    within("device.pool", device.pool, 1..=1 << 30)?;
    within("device.page_size", device.page_size, 1..=1 << 16)?;
    within("device.max_rows", device.max_rows, 1..=1 << 24)?;
    within("device.carries", device.carries, 0..=64)?;
    within("device.long_carry", device.long_carry, 0..=1 << 24)?;
    within("device.vocabulary", device.vocabulary, 2..=u32::MAX)?;
    within("the length of device.lookups", device.lookups.len(), 0..=64)?;
    for &(layer, row) in &device.lookups {
        within("a layer in device.lookups", layer, 0..=device.layers.iter().sum::<u32>() - 1)?;
        within("a size in device.lookups", row, 1..=1 << 30)?;
    }
    within("device.picture_row", device.picture_row.unwrap_or(1), 1..=1 << 30)
}

fn seconds(seconds: &Seconds) -> Result<(), String> {
    let &Seconds { step, layer, row, attended, context, sample, .. } = seconds;
    within("seconds.step", step, SECONDS)?;
    within("seconds.layer", layer, SECONDS)?;
    within("seconds.row", row, SECONDS)?;
    within("seconds.attended", attended, SECONDS)?;
    within("seconds.context", context, SECONDS)?;
    within("seconds.sample", sample, SECONDS)?;
    curve("seconds.layer_by_rows", &seconds.layer_by_rows)?;
    curve("seconds.step_by_samples", &seconds.step_by_samples)?;
    let linear = step + layer + row + attended + context + sample;
    let sum = linear + seconds.layer_by_rows.at(1) + seconds.step_by_samples.at(1);
    if sum < 1e-9 { Err("[seconds] must give a step at least a nanosecond".into()) } else { Ok(()) }
}

fn curve(key: &str, curve: &Curve) -> Result<(), String> {
    let (mut last, mut least) = (0, 0.0);
    for &(count, value) in &curve.0 {
        if count <= last {
            return Err(format!("the counts of {key} must rise from 1; {count} doesn't"));
        }
        within(&format!("{key} at {count}"), value, least..=*SECONDS.end())?;
        (last, least) = (count, value);
    }
    Ok(())
}

fn recurrence(recurrence: &Recurrence, device: &Device) -> Result<(), String> {
    within("recurrence.states", recurrence.states, 1..=1 << 17)?;
    let all = u64::from(recurrence.states) * u64::from(device.layers.iter().sum::<u32>());
    within("recurrence.states times the layers", all, 1..=1 << 24)?;
    within("recurrence.size", recurrence.size, 0..=1 << 40)
}

fn experts(experts: &Experts, device: &Device) -> Result<(), String> {
    within("experts.per_layer", experts.per_layer, 1..=1 << 16)?;
    let all = u64::from(experts.per_layer) * u64::from(device.layers.iter().sum::<u32>());
    within("experts.per_layer times the layers", all, 1..=1 << 20)?;
    within("experts.skew", experts.skew, 0.0..=4.0)?;
    within("experts.per_row", experts.per_row, 1..=experts.per_layer)?;
    within("experts.size", experts.size, 1..=1 << 40)?;
    within("experts.resident", experts.resident, 0..=experts.per_layer)?;
    within("experts.ring", experts.ring, 1..=1 << 16)?;
    within("experts.overlap", experts.overlap, 0.0..=1.0)
}

fn encoder(encoder: &Encoder, file: &File) -> Result<(), String> {
    if file.device.picture_row.is_none() || file.seconds.row == 0.0 {
        return Err("[encoder] needs device.picture_row and seconds.row".into());
    }
    within("encoder.rows", encoder.rows, 1..=1 << 16)?;
    within("encoder.tile", encoder.tile, 1..=1 << 28)?;
    within("encoder.parts", encoder.parts, 1..=1 << 16)?;
    within("encoder.cost", encoder.cost, 1..=1 << 24)?;
    within("encoder.fewest_rows", encoder.fewest_rows.unwrap_or(1), 1..=encoder.rows)?;
    within("encoder.attention", encoder.attention.unwrap_or(0.0), 0.0..=1.0)?;
    let block = encoder.block.unwrap_or(encoder.rows);
    within("encoder.block", block, 1..=encoder.rows)?;
    let blocks = encoder.rows.div_ceil(block);
    within(
        "encoder.parts times its blocks",
        u64::from(encoder.parts) * u64::from(blocks),
        1..=1 << 24,
    )?;
    if encoder.carries > 0 {
        within("encoder.carries", encoder.carries, blocks..=64 * blocks)?;
    }
    within("encoder.cached_tiles", encoder.cached_tiles, 0..=1 << 12)
}

fn within<T: PartialOrd + Debug>(
    key: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), String> {
    let (least, most) = (range.start(), range.end());
    match range.contains(&value) {
        true => Ok(()),
        false => Err(format!("{key} is {value:?}, and must be from {least:?} to {most:?}")),
    }
}
