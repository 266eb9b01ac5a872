//! Converts between a profile's `[encoder]` and the encoder that a back end declares. In a profile,
//! all of an encoder's tasks have the same cost.

use laneway_core::{Bytes, Encoder, EncoderTask, Rows};

use super::file;

/// Work is counted in whole numbers, so attention's share is rounded to one part in this many.
const SHARES: u64 = 1000;

pub(super) fn declare(it: file::Encoder) -> Encoder {
    let (rows, cost, block) = (u64::from(it.rows), u64::from(it.cost), it.block.unwrap_or(it.rows));
    let attention = (it.attention.unwrap_or(0.0) * SHARES as f64).round() as u64;
    let task = EncoderTask::new(cost * (SHARES - attention) * rows).per_pair(cost * attention);
    let tasks = (0..it.parts).map(|index| task.takes_pixels(index == 0));
    Encoder::new(Rows(it.rows), Bytes(it.tile), [tasks.collect()])
        .fewest_rows(Rows(it.fewest_rows.unwrap_or(it.rows)))
        .block(block)
        .unit(SHARES * rows * u64::from(block))
        .hidden_buffers(it.carries)
        .buffer_rows(Rows(block))
        .cached_tiles(it.cached_tiles)
        .cached_rows(it.cached_rows.map_or(Rows::MAX, Rows))
}

/// Describes `encoder` with every task given the mean cost. If its tiles all have one size, they
/// are described as one block.
pub(super) fn describe(encoder: &Encoder) -> file::Encoder {
    let (rows, work) = (encoder.rows, encoder.work(encoder.rows));
    let varies = encoder.fewest_rows < rows;
    let block = if varies { encoder.buffer_rows.min(rows) } else { rows };
    let parts = work.whole().end.div_ceil(rows.0.div_ceil(block.0));
    let cost = work.cost(work.whole()) * u64::from(block.0);

    let patches = f64::from(rows.0) * f64::from(encoder.patches_per_row);
    let tasks = || encoder.passes.iter().flatten();
    let pairs: f64 = tasks().map(|task| task.per_pair as f64 * patches).sum();
    let others: f64 = tasks().map(|task| task.per_patch as f64).sum();
    file::Encoder {
        rows: rows.0,
        tile: encoder.tile.0,
        parts,
        cost: cost.div_ceil(u64::from(parts) * u64::from(rows.0)) as u32,
        carries: encoder.hidden_buffers / encoder.buffers_for(block),
        cached_tiles: encoder.cached_tiles,
        cached_rows: varies.then_some(encoder.cached_rows.0),
        fewest_rows: varies.then_some(encoder.fewest_rows.0),
        block: varies.then_some(block.0),
        attention: varies.then(|| pairs / (pairs + others)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_described_encoder_costs_about_as_much_at_every_size() {
        let (dense, attend) = (EncoderTask::new(5_000_000), EncoderTask::new(1).per_pair(4608));
        let passes = [vec![dense.takes_pixels(true)], vec![attend, dense]];
        let real = Encoder::new(Rows(4096), Bytes(4096 * 3072), passes)
            .fewest_rows(Rows(1))
            .patches_per_row(4)
            .block(128)
            .unit(100_000)
            .hidden_buffers(192)
            .buffer_rows(Rows(32));
        let simulated = declare(describe(&real));
        for rows in [64, 1000, 4096].map(Rows) {
            let [ours, its] = [&simulated, &real].map(|encoder| encoder.work(rows));
            let ratio = ours.cost(ours.whole()) as f64 / its.cost(its.whole()) as f64;
            assert!((ratio - 1.0).abs() < 0.01, "{rows}: {ratio}");
            assert_eq!(ours.whole(), its.whole());
            assert_eq!(simulated.buffers_for(rows), real.buffers_for(rows));
        }
        let fixed = describe(&real.fewest_rows(Rows(4096)));
        assert_eq!((fixed.parts, fixed.carries, fixed.block), (3 * 128, 1, None));
    }
}
