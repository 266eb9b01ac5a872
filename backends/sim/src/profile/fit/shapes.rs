//! Steps of all the shapes that a machine can run, at which one cost model is fitted to another.

use std::iter;

use laneway_core::{Capabilities, Lane, Tokens, Work};

pub(super) fn of(lane: Lane, capabilities: &Capabilities) -> Vec<Work> {
    let (layers, pool) = (capabilities.layers(), capabilities.pool().0);
    let longest = capabilities.context.0.min(pool);
    let streams = |work: Work, count: u32, at: u32| {
        let mut all = Work::through(0).with(Tokens(at)..Tokens(at + 1), true);
        (all.layers, all.samples) = (work.layers, work.samples + count);
        all.rows.0 = work.rows.0 + count;
        all.attended = work.attended + all.attended * u64::from(count);
        all.context = work.context + all.context * u64::from(count);
        all
    };
    let mut shapes = Vec::new();
    for at in powers(8, longest - 1).map(|at| at - 1) {
        if lane == Lane::Decode {
            let counts = powers(2, capabilities.slots.min(pool / (at + 1)));
            shapes.extend(counts.map(|count| streams(Work::through(layers), count, at)));
            continue;
        }
        for rows in powers(2, capabilities.largest_chunk().0.min(longest - at)) {
            let read = |layers| Work::through(layers).with(Tokens(at)..Tokens(at + rows), false);
            shapes.extend([read(1), read(layers), streams(read(layers), 1, at)]);
            shapes.push(streams(read(layers), capabilities.slots.min(rows), at / 8));
        }
    }
    shapes
}

/// The powers of `base` below `most`, and then `most` itself.
fn powers(base: u32, most: u32) -> impl Iterator<Item = u32> {
    iter::successors(Some(1), move |&it| (it < most).then(|| it.saturating_mul(base).min(most)))
}
