//! The range of each number in a profile. The upper bounds keep a simulation's own memory small.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use super::costs::{Curve, Seconds};
use super::file::{Device, Encoder, Experts, File, Recurrence};
use crate::sharing::Sharing;

/// The range of any term of a step's time. A figure of over an hour must be in the wrong unit.
const SECONDS: RangeInclusive<f64> = 0.0..=3600.0;

/// Fails with a message about the first key that is out of range.
pub(super) fn ranges(file: &File) -> Result<(), String> {
    device(&file.device)?;
    seconds("seconds", &file.seconds)?;
    file.decode_seconds.iter().try_for_each(|it| seconds("decode_seconds", it))?;
    file.estimate.iter().try_for_each(|it| seconds("estimate", it))?;
    within("jitter.alone", file.jitter.alone, 0.0..=1.0)?;
    within("jitter.beside", file.jitter.beside, 0.0..=1.0)?;
    file.sharing.iter().try_for_each(sharing)?;
    within("beside.read", file.beside.read, 1.0..=1000.0)?;
    within("beside.decode", file.beside.decode, 1.0..=1000.0)?;
    within("bytes_per_second.link", file.bytes_per_second.link, 1e3..=f64::INFINITY)?;
    let decode_link = file.bytes_per_second.decode_link.unwrap_or(f64::INFINITY);
    within("bytes_per_second.decode_link", decode_link, 1e3..=f64::INFINITY)?;
    within("bytes_per_second.pinning", file.bytes_per_second.pinning, 1e3..=f64::INFINITY)?;
    file.recurrence.iter().try_for_each(|it| recurrence(it, &file.device))?;
    file.encoder.iter().try_for_each(|it| encoder(it, file))?;
    file.experts.iter().try_for_each(|it| experts(it, &file.device))
}

pub(super) fn device(device: &Device) -> Result<(), String> {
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

fn seconds(table: &str, seconds: &Seconds) -> Result<(), String> {
    let &Seconds { step, layer, row, attended, context, sample, encoded, .. } = seconds;
    let terms = [
        ("step", step),
        ("layer", layer),
        ("row", row),
        ("attended", attended),
        ("context", context),
        ("sample", sample),
    ];
    let curves = [
        ("layer_by_rows", &seconds.layer_by_rows),
        ("layer_by_length", &seconds.layer_by_length),
        ("step_by_samples", &seconds.step_by_samples),
    ];
    let mut all = terms.into_iter().chain(encoded.map(|it| ("encoded", it)));
    all.try_for_each(|(key, value)| within(&format!("{table}.{key}"), value, SECONDS))?;
    curves.iter().try_for_each(|(key, it)| curve(&format!("{table}.{key}"), it))?;
    let sum = terms.map(|it| it.1).into_iter().chain(curves.map(|it| it.1.at(1))).sum::<f64>();
    if sum < 1e-9 {
        Err(format!("[{table}] must give a step at least a nanosecond"))
    } else {
        Ok(())
    }
}

fn sharing(sharing: &Sharing) -> Result<(), String> {
    let Sharing { rows, streams, read, decode } = sharing;
    for (key, counts) in [("rows", rows), ("streams", streams)] {
        if counts.first().is_none_or(|&it| it == 0) || !counts.is_sorted_by(|low, high| low < high)
        {
            return Err(format!("sharing.{key} must be a list of counts that rise from 1"));
        }
    }
    let (lines, columns) = (rows.len() + 1, streams.len());
    for (key, grid) in [("sharing.read", read), ("sharing.decode", decode)] {
        if grid.len() != lines || grid.iter().any(|line| line.len() != columns) {
            return Err(format!(
                "{key} must have {lines} lines, one for each of sharing.rows and one for \
                 attention, with a number in each for the {columns} of sharing.streams"
            ));
        }
        grid.iter().flatten().try_for_each(|&it| within(key, it, 1.0..=1000.0))?;
    }
    Ok(())
}

fn curve(key: &str, curve: &Curve) -> Result<(), String> {
    let (mut last, mut least) = (0, 0.0);
    for &(count, value) in &curve.0 {
        if count <= last {
            return Err(format!("the counts of {key} must rise from 1; {count} doesn't"));
        }
        // A curve may rise on to a count that no step reaches.
        within(&format!("{key} at {count}"), value, least..=SECONDS.end() * f64::from(count))?;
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
    within("experts.decode_overlap", experts.decode_overlap.unwrap_or(0.0), 0.0..=1.0)?;
    within("experts.overlap", experts.overlap, 0.0..=1.0)
}

fn encoder(encoder: &Encoder, file: &File) -> Result<(), String> {
    if file.device.picture_row.is_none() || file.seconds.encoded.unwrap_or(file.seconds.row) == 0.0
    {
        return Err("[encoder] needs device.picture_row, and seconds.encoded or seconds.row".into());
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
