//! Launches the indexer, which lists the groups of positions that each row of a sparse attention
//! sees.

use std::sync::Arc;

use laneway_device::{Indexer, OperandId, Result, Workspace};
use laneway_kernels::attention::{SCORE_GROUPS, SCORE_ROWS};
use laneway_kernels::{ChooseGroupsArgs, ScoreGroupsArgs};

use super::scope::Scope;
use crate::handles::{Buffer, Context};

/// The most scores that are kept at once, unless one row has more. They take 32 MiB, so most of
/// them are still in the L2 cache when they are ranked.
const MOST_SCORES: usize = 8 << 20;

/// The indexer's scratch memory in one queue.
#[derive(Debug)]
pub struct Choices {
    /// The program's indexer, with no more `groups` than the longest context has.
    pub indexer: Indexer,
    /// Each group's score, for as many of a step's rows as fit.
    scores: Buffer,
    /// A list of groups for each row of a step.
    lists: Buffer,
}

impl Choices {
    pub fn new(context: &Arc<Context>, indexer: Indexer, workspace: &Workspace) -> Result<Self> {
        let (rows, longest) = (workspace.rows.get(), workspace.context.get());
        let indexer = Indexer { groups: indexer.groups.min(longest / indexer.group), ..indexer };
        let room = room(indexer, longest);
        let scores = rows.saturating_mul(room).min(MOST_SCORES).max(room);
        Ok(Self {
            indexer,
            scores: Buffer::zeroed(context, "the indexer's scores", &[scores, 4])?,
            lists: Buffer::zeroed(
                context,
                "the indexer's choices",
                &[rows, indexer.groups + 1, 4],
            )?,
        })
    }

    /// Lists the groups of each of the step's rows, and returns the address of the lists.
    ///
    /// # Safety
    ///
    /// The step must have checked a `SparseAttention` with `index` and `kv_layer` against the
    /// scope.
    pub unsafe fn choose(
        &self,
        scope: Scope<'_>,
        index: OperandId,
        kv_layer: usize,
    ) -> Result<u64> {
        let (Scope { launcher, sizes, table, .. }, indexer) = (scope, self.indexer);
        let (index, _, stride) = scope.buffers[index].layout(scope.gpu())?;
        let cache = scope.cache().index(scope.gpu(), kv_layer)?;
        let (scores, chosen) = (self.scores.address(), self.lists.address());
        let (spans, group, budget) =
            (sizes.spans as i32, indexer.group as i32, indexer.groups as i32);

        let room = room(indexer, sizes.longest);
        let fit = self.scores.size() / 4 / room;
        let height = if fit > SCORE_ROWS { fit / SCORE_ROWS * SCORE_ROWS } else { fit };
        for first in (0..sizes.rows).step_by(height) {
            let (rows, first_row) = (height.min(sizes.rows - first), first as i32);
            let score = ScoreGroupsArgs {
                table,
                spans,
                index,
                cache,
                stride,
                heads: indexer.heads as i32,
                size: indexer.size as i32,
                group,
                budget,
                first_row,
                rows: rows as i32,
                room: room as i32,
                scores,
            };
            let blocks = (rows.div_ceil(SCORE_ROWS) + sizes.spans - 1) * (room / SCORE_GROUPS);
            let room = room as i32;
            let rank =
                ChooseGroupsArgs { table, spans, group, budget, scores, first_row, room, chosen };
            // SAFETY: by the caller's promise. `scores` has room for `rows` rows of this step, and
            // `lists` for any step in the workspace.
            unsafe {
                launcher.launch(blocks, score)?;
                launcher.launch(rows, rank)?;
            }
        }
        Ok(chosen)
    }
}

/// The room that a row's scores take, in a step whose longest request has so many `positions`.
fn room(indexer: Indexer, positions: usize) -> usize {
    (positions / indexer.group).max(1).next_multiple_of(SCORE_GROUPS)
}
