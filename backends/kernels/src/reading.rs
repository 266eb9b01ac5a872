//! The sizes of the thread blocks and of the launch grid for a read's attention.

use laneway_device::Heads;

use crate::{Dialect, GROUP_ROWS, GROUP_THREADS, PAGE, PIPELINE_BYTES, WARP};

/// The sizes of a thread block of [`AttendRows`](crate::Kernel::AttendRows) or of
/// [`AttendFully`](crate::Kernel::AttendFully).
pub(crate) struct Reading {
    pub queries: usize,
    pub threads: usize,
    pub stages: usize,
    pub shared_bytes: usize,
}

impl Reading {
    pub fn new(dialect: Dialect, head_size: usize) -> Self {
        let page = 2 * PAGE * head_size * 2;
        // A thread block takes as many queries as fit in its registers.
        if dialect == Dialect::Hopper {
            // With small heads the softmax takes longest, and more warp groups are needed to hide
            // it.
            let (groups, stages) = (if head_size == 64 { 4 } else { 2 }, 4);
            let (queries, threads) = (groups * GROUP_ROWS, (1 + groups) * GROUP_THREADS);
            let put_away = if groups > 2 { queries * head_size * (2 + 4) } else { 0 };
            let shared_bytes = stages * page + put_away + PIPELINE_BYTES;
            return Self { queries, threads, stages, shared_bytes };
        }
        let (queries, stages) = (8192 / head_size, dialect.stages(2));
        let sums = queries * head_size * 4;
        Self { queries, threads: 4 * WARP, stages, shared_bytes: stages * page + sums }
    }
}

/// How a step's queries are divided among the blocks of [`AttendRows`](crate::Kernel::AttendRows)
/// or [`AttendFully`](crate::Kernel::AttendFully). The division changes no bit of the results.
///
/// Blocks run in rounds, one on each multiprocessor. The blocks of the last round take smaller
/// ("low") tiles of queries, so that the round uses the whole GPU and ends sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadGrid {
    /// How many of a KV head's tiles of queries are the smaller ones that the last round of thread
    /// blocks takes.
    pub low_tiles: usize,
    /// How many queries each of the smaller tiles has. Those tiles go to the last round of thread
    /// blocks that the GPU runs.
    pub low: usize,
    /// How many thread blocks cover the queries of every span.
    pub blocks: usize,
}

impl ReadGrid {
    /// Divides the queries of a step, which has `rows` rows in `spans` spans, among thread blocks.
    pub fn new(
        dialect: Dialect,
        heads: Heads,
        rows: usize,
        spans: usize,
        multiprocessors: usize,
    ) -> Self {
        let queries = rows * (heads.query / heads.kv);
        let full = Reading::new(dialect, heads.size).queries;
        // Only on Hopper does a thread block finish sooner with fewer queries, so only there may
        // the last blocks take smaller tiles.
        let grain = if dialect == Dialect::Hopper { GROUP_ROWS } else { full };
        let tiles_in = |rounds: usize| rounds * multiprocessors / heads.kv;
        let rounds = queries / full * heads.kv / multiprocessors;
        let left = queries - tiles_in(rounds) * full;
        let room = (tiles_in(rounds + 1) - tiles_in(rounds)).max(1);
        let low = left.div_ceil(room).next_multiple_of(grain).clamp(grain, full);
        let low_tiles = left.div_ceil(low);
        let full_tiles = queries.saturating_sub(low_tiles * low).div_ceil(full);
        Self { low_tiles, low, blocks: (low_tiles + full_tiles + spans - 1) * heads.kv }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADS: Heads = Heads { query: 16, kv: 8, size: 64 };

    #[test]
    fn the_last_round_is_spread_over_every_multiprocessor() {
        for (rows, multiprocessors, low_tiles, low, blocks) in [
            (1, 132, 1, 64, 8),
            (1024, 132, 16, 128, 128),
            (8192, 132, 15, 256, 512),
            (8192, 120, 8, 128, 544),
            (8192, 112, 11, 192, 536),
        ] {
            let grid = ReadGrid::new(Dialect::Hopper, HEADS, rows, 1, multiprocessors);
            assert_eq!(grid, ReadGrid { low_tiles, low, blocks }, "{rows} on {multiprocessors}");
        }
    }

    #[test]
    fn the_tiles_cover_every_query_with_less_than_one_to_spare() {
        for dialect in [Dialect::Hopper, Dialect::Nvidia] {
            let full = Reading::new(dialect, HEADS.size).queries;
            for (rows, multiprocessors) in (1..3000).zip([1, 7, 9, 112, 132].into_iter().cycle()) {
                let ReadGrid { low_tiles, low, blocks } =
                    ReadGrid::new(dialect, HEADS, rows, 1, multiprocessors);
                let heights =
                    (0..blocks / HEADS.kv).map(|at| if at < low_tiles { low } else { full });
                let spare = heights.clone().sum::<usize>().checked_sub(2 * rows);
                assert!(spare.is_some() && spare < heights.max(), "{rows} rows");
                assert!(low <= full);
            }
        }
    }
}
