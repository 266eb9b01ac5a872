//! The sizes of the kernels in which rows attend one by one: decoding, and sparse attention with
//! its indexer. `reading.rs` has those of a dense read.

use laneway_device::Indexer;

use crate::{Dialect, Kernel, PAGE, ROW_THREADS, WARP};

/// The query heads that a block of [`Kernel::AttendSegments`] or [`Kernel::AttendChosen`] takes.
pub const DECODE_QUERIES: usize = 16;

/// The heads of one row that a block of [`Kernel::RopeAndCache`] takes.
pub const ROPE_HEADS: usize = 4 * ROW_THREADS / WARP;

/// The sizes that an indexer's heads can have.
pub const INDEX_HEAD_SIZES: [usize; 4] = [32, 64, 96, MOST_INDEX_HEAD];

/// The rows that a block of [`Kernel::ScoreGroups`] takes.
pub const SCORE_ROWS: usize = 64;

/// The groups of positions that a block of [`Kernel::ScoreGroups`] takes, 64 for each warp.
pub const SCORE_GROUPS: usize = 256;

const MOST_INDEX_HEAD: usize = 128;
const CHOICE_THREADS: usize = 512;
const DECODE_STAGES: usize = 2;

/// The threads of a `Team` (in `team.cuh`).
pub(crate) const TEAM_THREADS: usize = 4 * WARP;

/// Whether one warp has too few registers for 16 queries with heads of this size.
pub(crate) fn is_wide(head_size: usize) -> bool {
    head_size > 128
}

/// The bytes of one KV head's keys in a page, and of its values.
pub(crate) fn key_bytes(head_size: usize) -> usize {
    PAGE * head_size * 2
}

/// The bytes in which one query's softmax over one segment waits to be folded.
pub fn partial_bytes(head_size: usize) -> usize {
    (2 + head_size) * size_of::<f32>()
}

/// The bytes that `indexer` keeps in one page of one layer. `indexer.cu` has their layout.
pub fn index_page_bytes(Indexer { size, group, .. }: Indexer) -> usize {
    let groups = PAGE / group.max(1);
    size.saturating_mul(2 * (PAGE + groups)).saturating_add(16 * groups)
}

/// With wide heads, three stages let two blocks share one of Hopper's multiprocessors.
fn team_stages(dialect: Dialect) -> usize {
    dialect.stages(if dialect == Dialect::Hopper { 3 } else { 2 })
}

/// The threads and the shared memory of a block of several `teams`.
pub(crate) fn team_block(dialect: Dialect, head_size: usize, teams: usize) -> (usize, usize) {
    let scores = teams * DECODE_QUERIES * PAGE * size_of::<f32>();
    (teams * TEAM_THREADS, team_stages(dialect) * key_bytes(head_size) + scores)
}

fn segment_block(dialect: Dialect, head_size: usize) -> (usize, usize) {
    if is_wide(head_size) {
        return team_block(dialect, head_size, 1);
    }
    (WARP, dialect.stages(DECODE_STAGES) * 2 * key_bytes(head_size))
}

/// [`Kernel::block`], for those of this file's kernels that don't have the usual block.
pub(crate) fn block(kernel: Kernel, dialect: Dialect, head_size: usize) -> Option<(usize, usize)> {
    Some(match kernel {
        Kernel::AttendSegments => segment_block(dialect, head_size),
        Kernel::AttendChosen => team_block(dialect, head_size, 1),
        Kernel::FoldSegments | Kernel::FoldChosen => (head_size / 2, 0),
        Kernel::FinishGroups => (MOST_INDEX_HEAD / 2, 0),
        Kernel::ScoreGroups => (SCORE_GROUPS / 64 * WARP, 0),
        Kernel::ChooseGroups => (CHOICE_THREADS, 0),
        _ => return None,
    })
}

/// The constants that these kernels' sources use.
pub(crate) fn sizes(dialect: Dialect, head_size: usize) -> [(&'static str, usize); 9] {
    [
        ("DECODE_STAGES", dialect.stages(DECODE_STAGES)),
        ("SEGMENT_THREADS", segment_block(dialect, head_size).0),
        ("TEAM_THREADS", TEAM_THREADS),
        ("TEAM_STAGES", team_stages(dialect)),
        ("ROPE_HEADS", ROPE_HEADS),
        ("MOST_INDEX_HEAD", MOST_INDEX_HEAD),
        ("SCORE_ROWS", SCORE_ROWS),
        ("SCORE_GROUPS", SCORE_GROUPS),
        ("CHOICE_THREADS", CHOICE_THREADS),
    ]
}
