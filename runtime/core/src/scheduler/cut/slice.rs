//! How much of a chunk fits in one step.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::floor::{halvings, raise_to_floor};
use crate::scheduler::state::Chunk;
use crate::{Job, Lane, Rows, Supply, Tokens, View, Work};

/// The limits on a read step's prompt rows.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub(super) rows: Rows,
    pub(super) time: Option<Duration>,
    /// The work of the streams that ride along. Its `supply` says how the step gets its experts.
    pub(super) riders: Work,
    /// Whether the chunk can be sliced by layers, so that a step runs only some of them.
    pub(super) by_layers: bool,
    /// Whether this is a mixed step, which streams ride in.
    pub(super) is_mixed: bool,
    /// If this read is run in place of a follower's, the position at which the pages that the two
    /// share end. A new chunk stops there.
    pub(super) shared_end: Option<Tokens>,
}

impl Bounds {
    /// Where a new chunk of `read` ends, if it would otherwise have `rows` rows.
    pub(super) fn end_of(&self, read: &Job, rows: Rows) -> Tokens {
        (read.written() + rows.tokens()).min(self.shared_end.unwrap_or(Tokens::MAX))
    }
}

/// Chooses the chunk's next range of layers, unless it is in the middle of one, and returns how
/// many rows go through that range in this step.
pub(super) fn slice(view: &View, chunk: &mut Chunk, primary: &Job, bounds: Bounds) -> Rows {
    let layers = view.capabilities.layers();
    let (done, rows) = (chunk.layers.start, chunk.rows_left().min(bounds.rows));
    let ends = match bounds.by_layers {
        true if chunk.layers.is_empty() => done + 1..=layers.min(done.saturating_add(chunk.stride)),
        true => chunk.layers.end..=chunk.layers.end,
        false => layers..=layers,
    };
    let Some(limit) = bounds.time else {
        chunk.layers.end = *ends.end();
        return rows;
    };
    let riders = |end: u32| Work { layers: end - done, ..bounds.riders };
    let work = |end: u32, rows: Rows| {
        chunk.next(view, rows).fold(riders(end), |work, (job, positions, _)| {
            let samples = positions.end == job.length();
            match end == layers {
                true => work.with_rows_of(job, positions, samples),
                false => work.with(positions, false),
            }
        })
    };
    let cost = |end: u32, rows: Rows| view.predict(Lane::Read, &work(end, rows));

    let ranges = halvings(ends.end() - done).map(|depth| done + depth);
    let ranges = ranges.take_while(|end| ends.contains(end)).map(|end| (end, rows));
    let slices = halvings(rows.0).skip(1).map(|rows| (*ends.start(), Rows(rows)));
    let cuts = ranges.chain(slices).map(|(end, rows)| {
        let mut work = work(end, rows);
        // A layer's experts are uploaded once however many slices it has, so that upload is left
        // out when comparing cuts.
        if work.supply == Supply::Staging {
            work.supply = Supply::Staged;
        }
        (u64::from(end - done) * u64::from((work.rows - bounds.riders.rows).0), work)
    });
    let time = raise_to_floor(view, limit, cuts);
    let end = largest(ends, |end| cost(end, rows) <= time);

    // If even one row exceeds the time limit, steps of one row would be all overhead. So the step
    // may then take twice as long as one row does.
    let front = chunk.next(view, rows).next().map_or(Tokens::ZERO, |(_, rows, _)| rows.start);
    let least = view.predict(Lane::Read, &riders(end).with(front..front + Tokens(1), false));
    let time = if least > limit { least.saturating_mul(2).max(time) } else { time };
    let most = largest(1..=rows.0, |rows| cost(end, Rows(rows)) <= time);
    chunk.layers.end = end;
    // Makes the slices equal, so that the last isn't tiny. After a slice through all layers the
    // rest of the chunk is cut afresh, so in that case the rest of the whole prompt is divided
    // evenly.
    let is_cut_afresh = most < rows.0 && chunk.layers == (0..layers);
    let all = if is_cut_afresh { rows.max(primary.remaining().rows()) } else { rows };
    all.even_slice(Rows(most))
}

/// The largest number in `range` for which `fits` is true, by binary search. If there is none,
/// returns the start of the range.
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
