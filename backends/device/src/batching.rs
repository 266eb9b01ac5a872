//! Issues experts' matmuls in batches or one by one, and counts the calls. The device supplies the
//! matmuls themselves, so this works with any matmul library.

use std::fmt::Display;

use crate::groups::{ExpertMatmul, Layout, Path, Slack};
use crate::{ExpertShape, Result, Rows, Tally};

/// A device's settings for its experts' matmuls, and the counts of how they ran.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Batching {
    /// How the matmuls are issued.
    pub matmul: ExpertMatmul,
    /// How many extra rows the buffers keep for padding.
    pub slack: Slack,
    /// The counts of how the experts' matmuls ran, which all clones of this value share.
    pub tally: Tally,
}

impl Batching {
    /// How many rows the experts' buffers need for a step of `rows` rows: one for each route, plus
    /// the allowance for padding.
    pub fn room(&self, rows: usize, shape: ExpertShape) -> usize {
        let routes = rows * shape.per_row;
        match self.matmul {
            ExpertMatmul::OneByOne => routes,
            // No expert has more rows than the step, however uneven the routes are.
            _ => self.slack.room(Rows::of(routes)).get().min(rows * shape.count).max(routes),
        }
    }

    /// Sorts experts into groups that fit buffers of `room` rows, and adds the outcome to the
    /// counts. Each of `demands` is an expert's id and the number of rows routed to it.
    pub fn lay_out(&self, demands: impl IntoIterator<Item = (u32, Rows)>, room: Rows) -> Layout {
        let mut routed = Rows::ZERO;
        let demands = demands.into_iter().inspect(|&(_, rows)| routed += rows);
        let layout = Layout::new(demands, self.matmul, room);
        self.tally.with(|counts| {
            counts.no_room += u64::from(layout.path == Path::NoRoom);
            counts.routed_rows += u64::from(routed.0);
            counts.padding_rows += u64::from((layout.rows - routed).0);
        });
        layout
    }

    /// Runs one matmul for a group of `members` experts. Several experts run as one `batch`. If
    /// there is only one, or the library refuses the batch, `single` is called with each expert's
    /// index in the group.
    pub fn multiply<E: Display>(
        &self,
        members: usize,
        batch: impl FnOnce() -> Result<std::result::Result<(), E>>,
        single: impl FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        if members > 1 {
            let Err(cause) = batch()? else {
                self.tally.with(|counts| counts.batches += 1);
                return Ok(());
            };
            let failed = self.tally.with(|counts| {
                counts.failed_batches += 1;
                counts.failed_batches
            });
            if failed == 1 {
                tracing::warn!(%cause, "a batch failed, so its experts run one by one");
            }
        }
        (0..members).try_for_each(single)?;
        self.tally.with(|counts| counts.singles += members as u64);
        Ok(())
    }
}
