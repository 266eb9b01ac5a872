//! How much of a chunk fits in one step.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::chunk::Chunk;
use crate::{Job, Lane, Rows, Tokens, View, Work};

/// What a read's own rows must stay within.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub(super) rows: Rows,
    pub(super) time: Option<Duration>,
    /// The work of the streams that ride along, and the supply of the step's experts.
    pub(super) riders: Work,
    /// Whether the rows can be taken through some layers and not the rest.
    pub(super) by_layers: bool,
    /// Whether the step is one for streams to ride in.
    pub(super) is_mixed: bool,
}

/// Chooses the chunk's band, if it is between two, and returns how many rows go through it now.
pub(super) fn slice(view: &View, chunk: &mut Chunk, lead: &Job, bounds: Bounds) -> Rows {
    let layers = view.capabilities.layers();
    let (done, rows) = (chunk.band.start, chunk.rows_left().min(bounds.rows));
    let ends = match bounds.by_layers {
        true if chunk.band.is_empty() => done + 1..=layers.min(done.saturating_add(chunk.stride)),
        true => chunk.band.end..=chunk.band.end,
        false => layers..=layers,
    };
    let Some(time) = bounds.time else {
        chunk.band.end = *ends.end();
        return rows;
    };
    let riders = |end: u32| Work { layers: end - done, ..bounds.riders };
    let cost = |end: u32, rows: Rows| {
        let work = chunk.next(view, rows).fold(riders(end), |work, (job, positions, _)| {
            let samples = end == layers && positions.end == job.length();
            work.with(positions, samples)
        });
        view.predict(Lane::Read, &work)
    };
    let end = largest(ends, |end| cost(end, rows) <= time);

    // If not even one row meets the limit, steps of one row would be all overhead.
    let front = chunk.next(view, rows).next().map_or(Tokens::ZERO, |(_, rows, _)| rows.start);
    let least = view.predict(Lane::Read, &riders(end).with(front..front + Tokens(1), false));
    let time = if least > time { least.saturating_mul(2) } else { time };
    let most = largest(1..=rows.0, |rows| cost(end, Rows(rows)) <= time);
    chunk.band.end = end;
    // Slices of one size, so that none is a sliver. After a slice through all layers the rest of its
    // chunk is cut afresh, so there only the prompt's end can leave one.
    let is_cut_afresh = most < rows.0 && chunk.band == (0..layers);
    let all = if is_cut_afresh { rows.max(lead.remaining().rows()) } else { rows };
    all.even_slice(Rows(most))
}

/// The largest of `range` that `fits`, or its least if none does.
pub(super) fn largest(range: RangeInclusive<u32>, fits: impl Fn(u32) -> bool) -> u32 {
    let (mut low, mut high) = range.into_inner();
    if fits(high) {
        return high;
    }
    while high - low > 1 {
        let middle = low.midpoint(high);
        if fits(middle) { low = middle } else { high = middle }
    }
    low
}
