//! The blocks of a read's attention.

use crate::{Dialect, GROUP_ROWS, GROUP_THREADS, PAGE, RELAY_BYTES, WARP};

/// A block of [`AttendRows`](crate::Kernel::AttendRows) or of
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
        // It takes as many queries as fit its registers.
        if dialect == Dialect::Hopper {
            // With small heads the softmax takes longest, and more groups are needed to hide it.
            let (groups, stages) = (if head_size == 64 { 4 } else { 2 }, 4);
            let (queries, threads) = (groups * GROUP_ROWS, (1 + groups) * GROUP_THREADS);
            let put_away = if groups > 2 { queries * head_size * (2 + 4) } else { 0 };
            let shared_bytes = stages * page + put_away + RELAY_BYTES;
            return Self { queries, threads, stages, shared_bytes };
        }
        let (queries, stages) = (8192 / head_size, dialect.stages(2));
        let sums = queries * head_size * 4;
        Self { queries, threads: 4 * WARP, stages, shared_bytes: stages * page + sums }
    }
}

/// How a step's queries are dealt to blocks of [`AttendRows`](crate::Kernel::AttendRows) or of
/// [`AttendFully`](crate::Kernel::AttendFully). It changes no bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadGrid {
    /// The most queries in a block.
    pub height: usize,
    /// How many blocks cover every span.
    pub blocks: usize,
}

impl ReadGrid {
    /// The quickest grid for `spans` spans that have, in all, so many `queries` for each of
    /// `kv_heads` heads of `head_size`.
    pub fn new(
        dialect: Dialect,
        [kv_heads, head_size]: [usize; 2],
        [queries, spans]: [usize; 2],
        multiprocessors: usize,
    ) -> Self {
        let mut height = Reading::new(dialect, head_size).queries;
        if dialect == Dialect::Hopper {
            // Groups hide each other's waits, so two take about 3/2 of the time of one.
            let time = |&groups: &usize| {
                let blocks = queries.div_ceil(groups * GROUP_ROWS).max(spans) * kv_heads;
                blocks.div_ceil(multiprocessors) * (1 + groups)
            };
            height = GROUP_ROWS * (1..=height / GROUP_ROWS).rev().min_by_key(time).unwrap_or(1);
        }
        Self { height, blocks: (queries / height + spans) * kv_heads }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_read_is_spread_over_more_multiprocessors() {
        let height = |dialect, queries| ReadGrid::new(dialect, [8, 64], [queries, 1], 132).height;
        let queries = [2, 1024, 2048, 3072, 16_384];
        assert_eq!(queries.map(|it| height(Dialect::Hopper, it)), [64, 64, 128, 192, 256]);
        assert_eq!(queries.map(|it| height(Dialect::Nvidia, it)), [128; 5]);
    }
}
