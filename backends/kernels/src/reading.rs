//! The sizes of the thread blocks and of the launch grid for a read's attention.

use laneway_device::Heads;

use crate::attention::{DECODE_QUERIES, is_wide, key_bytes, team_block};
use crate::{Dialect, GROUP_ROWS, GROUP_THREADS, PIPELINE_BYTES, WARP};

/// The sizes of a thread block of [`AttendRows`](crate::Kernel::AttendRows) or of
/// [`AttendFully`](crate::Kernel::AttendFully).
#[derive(Default)]
pub(crate) struct Reading {
    pub queries: usize,
    pub threads: usize,
    pub stages: usize,
    pub shared_bytes: usize,
    /// On Hopper, how many of each query's numbers stay in registers, and how many of its sums over
    /// the finished segments are in shared memory.
    pub held: usize,
    pub near: usize,
    /// The scratch memory of a block that takes one tile of queries after another, or else 0.
    scratch_bytes: usize,
}

impl Reading {
    /// A thread block takes as many queries as fit in its registers.
    pub fn new(dialect: Dialect, head_size: usize) -> Self {
        if dialect == Dialect::Hopper {
            return Self::on_hopper(head_size);
        }
        if is_wide(head_size) {
            const TEAMS: usize = 2;
            let (threads, shared_bytes) = team_block(dialect, head_size, TEAMS);
            let queries = TEAMS * DECODE_QUERIES;
            return Self { queries, threads, shared_bytes, ..Self::default() };
        }
        let (queries, stages) = (8192 / head_size, dialect.stages(2));
        let shared_bytes = stages * 2 * key_bytes(head_size) + queries * head_size * 4;
        Self { queries, threads: 4 * WARP, stages, shared_bytes, ..Self::default() }
    }

    fn on_hopper(head_size: usize) -> Self {
        let (groups, held, near) = match head_size {
            // With small heads the softmax takes longest, and more warp groups are needed to hide
            // it.
            64 => (4, 0, 64),
            128 => (2, 128, 0),
            _ => (2, 0, 64),
        };
        let (queries, threads, stages) = (groups * GROUP_ROWS, (1 + groups) * GROUP_THREADS, 4);
        // With wide heads, a stage holds a page's keys or its values, and not both.
        let (stage, scratch_bytes) = match is_wide(head_size) {
            true => (key_bytes(head_size), queries * head_size * 4),
            false => (2 * key_bytes(head_size), 0),
        };
        let put_away = queries * ((head_size - held) * 2 + near * 4);
        let shared_bytes = stages * stage + put_away + PIPELINE_BYTES;
        Self { queries, threads, stages, shared_bytes, held, near, scratch_bytes }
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
    /// How many tiles cover the queries of every span, over all KV heads.
    pub tiles: usize,
    /// How many thread blocks take those tiles.
    pub blocks: usize,
}

impl ReadGrid {
    /// The bytes of scratch memory that a read needs for each multiprocessor. It may be 0.
    pub fn scratch_bytes(dialect: Dialect, head_size: usize) -> usize {
        Reading::new(dialect, head_size).scratch_bytes
    }

    /// Divides the queries of a step, which has `rows` rows in `spans` spans, among thread blocks.
    pub fn new(
        dialect: Dialect,
        heads: Heads,
        rows: usize,
        spans: usize,
        multiprocessors: usize,
    ) -> Self {
        let queries = rows * (heads.query / heads.kv);
        let Reading { queries: full, scratch_bytes, .. } = Reading::new(dialect, heads.size);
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
        let tiles = (low_tiles + full_tiles + spans - 1) * heads.kv;
        let blocks = if scratch_bytes > 0 { tiles.min(multiprocessors) } else { tiles };
        Self { low_tiles, low, tiles, blocks }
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
            let wanted = ReadGrid { low_tiles, low, tiles: blocks, blocks };
            assert_eq!(grid, wanted, "{rows} on {multiprocessors}");
        }
    }

    #[test]
    fn blocks_with_scratch_memory_are_no_more_than_the_multiprocessors() {
        let heads = Heads { query: 16, kv: 2, size: 256 };
        let grid = |rows| ReadGrid::new(Dialect::Hopper, heads, rows, 1, 120);
        assert!(ReadGrid::scratch_bytes(Dialect::Hopper, heads.size) > 0);
        assert_eq!((grid(8192).tiles, grid(8192).blocks), (1024, 120));
        assert_eq!((grid(9).tiles, grid(9).blocks), (4, 4));
    }

    #[test]
    fn the_tiles_cover_every_query_with_less_than_one_to_spare() {
        for dialect in [Dialect::Hopper, Dialect::Nvidia] {
            let full = Reading::new(dialect, HEADS.size).queries;
            for (rows, multiprocessors) in (1..3000).zip([1, 7, 9, 112, 132].into_iter().cycle()) {
                let ReadGrid { low_tiles, low, blocks, .. } =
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
