//! What a back end's expert caches have done.

use crate::Lane;

/// Running totals over all of a back end's expert caches, from which a calibration learns the speed
/// of the link and how evenly the model routes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExpertCounts {
    /// The experts that were uploaded for reads.
    pub read_uploads: u64,
    /// The experts that were uploaded for decode steps.
    pub decode_uploads: u64,
    /// The experts that decode steps routed to, cached or not. An expert counts once in a step.
    pub decode_uses: u64,
}

impl ExpertCounts {
    /// The experts that were uploaded for the steps of `lane`.
    pub fn uploads(&self, lane: Lane) -> u64 {
        if lane == Lane::Read { self.read_uploads } else { self.decode_uploads }
    }
}
