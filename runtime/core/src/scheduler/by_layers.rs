//! A read by layers: one chunk of the whole prompt, whose bands are single layers.
//!
//! It may be taller than any step. Its loan is fixed when it begins, so that the experts which have
//! gone up for one slice are still in place for the next.

use super::Scheduler;
use super::chunk::{Chunk, cut};
use super::slice::Bounds;
use crate::view::Pass;
use crate::{Cut, Job, Staging, Step, Supply};

impl Scheduler {
    /// How `read` goes by layers, if that is the `advice` and it can.
    pub(super) fn pass_for(&self, read: &Job, advice: Option<Cut>, bounds: Bounds) -> Option<Pass> {
        advice.filter(|cut| cut.by_layers && !bounds.is_mixed && bounds.shared_end.is_none())?;
        self.view.pass(read, bounds.rows)
    }

    pub(super) fn chunk_by_layers(&self, read: &Job, pass: Pass) -> Chunk {
        let end = cut(&self.view, read, read.written..read.written + pass.rows.tokens(), true);
        let mut chunk = Chunk::with_stride(1);
        chunk.add(read.id, read.written..end);
        chunk.slice = Some(pass.slice);
        chunk
    }

    /// Narrows `bounds` to what a read by layers has borrowed for, if `chunk` is one.
    pub(super) fn within_loan(&self, chunk: &Chunk, read: &Job, bounds: Bounds) -> Bounds {
        let Some(slice) = chunk.slice else { return bounds };
        let is_staged = !chunk.band.is_empty() && self.staged == Some(read.id);
        let riders = bounds.riders.supply(if is_staged { Supply::Staged } else { Supply::Staging });
        Bounds { rows: bounds.rows.min(slice), riders, by_layers: true, ..bounds }
    }

    /// What the back end must know of `step`, if `chunk` is a read by layers.
    pub(super) fn staging(&self, chunk: &Chunk, step: &Step) -> Option<Staging> {
        chunk.slice.map(|_| {
            let ends_layer = step.rows() == chunk.rows_left();
            let ends_loan = ends_layer && step.layers.end == self.view.capabilities.layers();
            Staging { ends_layer, ends_loan }
        })
    }
}
