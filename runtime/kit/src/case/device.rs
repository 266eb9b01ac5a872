//! Generates a case's device: its capabilities, speed, memory and mishaps (injected faults).

use std::time::Duration;

use laneway_core::plan::lending::Lending;
use laneway_core::{
    Bytes, Capabilities, Encoder, EncoderTask, Lanes, LinearCosts, Pages, Rows, Stage, StepId,
    Tokens,
};
use laneway_sim::{Experts, Mishap};

use super::Scale;
use crate::choices::Choices;
use crate::{Call, Start};

const VOCABULARY: u32 = 1000;

/// The most bytes in one row of a picture's embeddings. It is twice what one upload can hold.
pub(super) const WIDEST_ROW: u32 = 8 << 20;

/// Draws the device's abilities. The context and the pool are set later, by [`with_memory`].
pub(super) fn capabilities(input: &mut Choices<'_>, scale: Scale) -> Capabilities {
    let Scale { unit, is_overload } = scale;
    let (stages, lends) = (input.pick([1, 1, 1, 2, 3, 4]), input.one_in(4));
    let stage = |input: &mut Choices<'_>| {
        let mut stage = Stage::new(input.pick([1, 2, 3, 6]));
        stage.lending = (lends && !input.one_in(4)).then(|| lending(input, unit));
        stage
    };
    let mut capabilities = Capabilities::new(VOCABULARY, Tokens::MAX)
        .stages((0..stages).map(|_| stage(input)).collect::<Vec<_>>())
        .batch_groups(if stages > 1 { input.up_to(stages) } else { 1 })
        .slots(if is_overload { input.up_to(2) } else { input.pick([2, 1, 3, 4, 6]) })
        .page_size(Tokens(if unit == 1 {
            input.pick([4, 1, 2, 3, 16])
        } else {
            input.pick([64, 256])
        }))
        .max_rows(Rows(unit * input.pick([128, 64, 16, 8, 3])))
        .lanes(input.pick([Lanes::Shared, Lanes::Parallel]))
        .hidden_buffers(input.pick([0, 1, 2, 4]))
        .shared_pages(!input.one_in(4))
        .same_answer(true)
        .scores_prompts(true)
        .stream_all_from(Rows(8 * unit));
    if input.one_in(2) {
        capabilities.picture_row = Some(Bytes(row_width(input).into()));
        capabilities.whole_pictures = input.one_in(3);
    }
    capabilities
}

/// Draws the size in bytes of one row of a picture's embeddings or of a table. It is a real model's
/// size, a size at which the number of rows per upload changes, or an arbitrary one.
pub(super) fn row_width(input: &mut Choices<'_>) -> u32 {
    match input.below(3) {
        0 => input.pick([10_240, 4, 2304, 65_536]),
        1 => (4 << 20) / input.up_to(8) + input.below(3) - 1,
        _ => input.up_to(WIDEST_ROW),
    }
}

fn lending(input: &mut Choices<'_>, unit: u32) -> Lending {
    // At least 36 of the cache's 40 expert slots can be lent. The bytes per expert slot and per row
    // are chosen so that 36 expert slots hold the buffers of about `rows` rows.
    let rows = u64::from(unit * input.pick([104, 40, 13, 6]));
    let fixed = Bytes(input.pick([0, 100]));
    Lending::new(40, Bytes(64 * rows), Bytes(64 * 36)).kept(input.below(5)).fixed(fixed)
}

/// Sizes the KV pool and the context from the longest request in `calls`. Most pools hold only one
/// to three such requests, and a few are too small for one.
pub(super) fn with_memory(
    input: &mut Choices<'_>,
    it: Capabilities,
    calls: &[Call],
) -> Capabilities {
    let mut lengths: Vec<u32> = Vec::new();
    for Call { request, start, .. } in calls {
        let before = if let Start::Continuing(turn, _) = *start { lengths[turn] } else { 0 };
        lengths.push(before + request.prompt_len().0 + request.max_tokens.map_or(1, |it| it.0));
    }
    let longest = lengths.into_iter().max().unwrap_or(1);
    let quarters = input.pick([40, 4, 5, 6, 8, 12, 40, 3]);
    let pages = Pages((longest * quarters).div_ceil(4 * it.page_size.0));
    let mut capabilities = it.pages(pages);
    capabilities.context = Tokens(longest + input.below(8));
    capabilities
}

/// Generates a picture encoder, whose tiles have one size or many. Most pictures in `calls` that
/// have more rows than its largest tile are cut down to that.
///
/// The encoder runs in parts, each of which costs no more than taking a row or two through all of
/// the model's layers.
pub(super) fn encoder(
    input: &mut Choices<'_>,
    scale: Scale,
    layers: u32,
    calls: &mut [Call],
) -> Encoder {
    let varies = input.one_in(2);
    let rows = Rows(input.up_to(if varies { 12 } else { 4 } * scale.unit));
    for picture in calls.iter_mut().flat_map(|call| &mut call.request.pictures) {
        if !input.one_in(4) {
            picture.rows = picture.rows.min(rows);
        }
    }
    let tile = Bytes(input.pick([3072, 786_432, 5 << 20]));
    let cost = input.up_to(2 * scale.unit * layers);
    let encoder = match varies {
        true => of_many_sizes(input, rows, tile, cost),
        false => Encoder::even(rows, tile, input.up_to(8), cost),
    };
    // There are hidden buffers for some of the largest tiles, and perhaps for part of another.
    let (tiles, each) = (input.pick([8, 2, 1, 0]), encoder.buffers_for(rows));
    let encoder = encoder.hidden_buffers(tiles * each + input.below(each) * tiles.min(1));
    let cached_rows = Rows(input.pick([u32::MAX, rows.0, rows.0 / 2]));
    encoder.cached_tiles(input.pick([4, 1, 0])).cached_rows(cached_rows)
}

/// An encoder that takes its largest tile in up to four blocks and two passes, of which the second
/// attends to the whole tile. No part costs more than `cost`.
fn of_many_sizes(input: &mut Choices<'_>, rows: Rows, tile: Bytes, cost: u32) -> Encoder {
    let patches_per_row = input.pick([4, 1]);
    let block_rows = rows.0.div_ceil(input.up_to(4));
    let (patches, block) = (u64::from(rows.0 * patches_per_row), block_rows * patches_per_row);
    let dense = EncoderTask::new(u64::from(cost) * patches);
    let mut second = vec![EncoderTask::new(0).per_pair(cost.into())];
    second.extend(input.maybe(2, |_| dense));
    Encoder::new(rows, tile, [vec![dense.takes_pixels(true)], second])
        .fewest_rows(Rows(input.pick([1, 1, rows.0.div_ceil(2)])))
        .patches_per_row(patches_per_row)
        .block(block)
        .unit(u64::from(block) * patches)
        .buffer_rows(Rows(block_rows))
}

/// Draws step costs at which a decode step takes 5 to 30 ms, and a long read 0.5 to 0.9 s. The
/// costs per layer are then multiplied by `slowdown`.
pub(super) fn costs(
    input: &mut Choices<'_>,
    scale: Scale,
    layers: u32,
    slowdown: f64,
) -> LinearCosts {
    let (unit, per_layer) = (f64::from(scale.unit), slowdown / f64::from(layers));
    LinearCosts::default()
        .step(input.pick([0.0, 2e-4]))
        .layer(5e-3 * per_layer)
        .row(3e-3 / unit * per_layer)
        .attended(input.pick([0.0, 1e-5]) / (unit * unit) * per_layer)
}

/// Tells each stage that lends expert slots that it has `per_layer` experts in each layer. Also
/// draws how many rows of hidden states the device can keep for a prompt that is read layer by
/// layer.
pub(super) fn with_staging(input: &mut Choices<'_>, it: &mut Capabilities, per_layer: u32) {
    for stage in &mut it.stages {
        stage.lending = stage.lending.map(|lending| lending.experts(stage.layers, per_layer));
    }
    it.long_hidden_buffer = Rows(input.pick([it.context.0, 0, it.context.0 / 3]));
}

pub(super) fn experts(input: &mut Choices<'_>, per_layer: u32) -> Experts {
    let experts = Experts::new(per_layer, input.up_to(3), Bytes(1 << 20));
    experts.resident(input.below(6)).ring(input.up_to(8)).skew(input.pick([0.0, 1.0]))
}

pub(super) fn mishaps(input: &mut Choices<'_>) -> Vec<Mishap> {
    let mishap = |input: &mut Choices<'_>| {
        let step = StepId(input.below(24).into());
        match input.below(8) {
            0..3 => Mishap::LateFence(step, Duration::from_millis(input.pick([1, 20, 500]))),
            3..5 => Mishap::FailedStep(step),
            5..7 => Mishap::FailedAllocation(input.below(2).into()),
            _ => Mishap::LostDevice(step),
        }
    };
    (0..input.up_to(3)).map(|_| mishap(input)).collect()
}
