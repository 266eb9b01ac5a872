//! A read by layers: the whole prompt is one chunk that goes through one layer at a time, so that
//! each expert which the device lacks is uploaded only once.
//!
//! The chunk may be taller than any step. Its loan from the expert cache is fixed when it begins,
//! so that the experts uploaded for one slice are still in place for the next.

use super::Context;
use super::slice::Bounds;
use crate::scheduler::state::{Chunk, end_between_pictures};
use crate::view::Pass;
use crate::{Cut, Job, Staging, Step, Supply, View};

/// The plan for reading `read` by layers, if the policy advises that and it is possible.
pub(super) fn pass(view: &View, read: &Job, advice: Option<Cut>, bounds: Bounds) -> Option<Pass> {
    advice.filter(|cut| cut.by_layers && !bounds.is_mixed && bounds.shared_end.is_none())?;
    view.pass(read, bounds.rows)
}

pub(super) fn chunk(view: &View, read: &Job, pass: Pass) -> Chunk {
    let wanted = read.written()..read.written() + pass.rows.tokens();
    let mut chunk = Chunk::new(read, end_between_pictures(view, read, wanted, true), 1);
    chunk.loan_rows = Some(pass.slice);
    chunk
}

/// If `chunk` is a read by layers, narrows `bounds` to the rows that its loan has buffers for.
pub(super) fn within_loan(cx: Context<'_>, chunk: &Chunk, read: &Job, bounds: Bounds) -> Bounds {
    let Some(slice) = chunk.loan_rows else { return bounds };
    let is_staged = !chunk.layers.is_empty() && cx.read_lane.is_staged(read.id);
    let riders = bounds.riders.supply(if is_staged { Supply::Staged } else { Supply::Staging });
    Bounds { rows: bounds.rows.min(slice), riders, by_layers: true, ..bounds }
}

/// If `chunk` is a read by layers, returns the `Staging` for `step`, which tells the back end
/// whether the step ends a layer or the loan.
pub(super) fn staging(view: &View, chunk: &Chunk, step: &Step) -> Option<Staging> {
    chunk.loan_rows.map(|_| {
        let ends_layer = step.rows() == chunk.rows_left();
        Staging {
            ends_layer,
            ends_loan: ends_layer && step.layers.end == view.capabilities.layers(),
        }
    })
}
