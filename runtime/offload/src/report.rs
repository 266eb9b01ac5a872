//! Counters that show what an expert cache has done.

use laneway_core::{Bytes, ExpertCounts};

/// One stage's expert cache, and what it has done since its back end was ready.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ExpertReport {
    /// The expert slots that cache experts or are lent. This leaves out each lane's ring, the few
    /// slots that its uncached experts pass through.
    pub slots: u32,
    /// The size of an expert slot.
    pub slot_size: Bytes,
    /// The device's estimate of its link's speed, in bytes a second.
    pub link_rate: f64,
    /// How often a decode step routed to an expert that was in the cache.
    pub hits: u64,
    /// How often a decode step routed to an expert that was not in the cache.
    pub misses: u64,
    /// For each expert, one layer after another, the number of decode steps that routed to it.
    pub uses: Vec<u64>,
    /// The experts that were uploaded for reads.
    pub read_uploads: u64,
    /// The experts that were uploaded for decode steps.
    pub decode_uploads: u64,
    /// The experts that the host's cores computed for decode steps, instead of uploading them.
    pub hosted: u64,
    /// The experts that were uploaded between reads, to fill slots that a read had given back.
    pub refills: u64,
    /// The bytes of all uploads: for reads, for decode steps and for refills.
    pub uploaded: Bytes,
    /// How often a step ran a layer and uploaded only the absent experts that its rows were routed
    /// to.
    pub routed_walks: u64,
    /// How often a step ran a layer and uploaded all of its absent experts.
    pub stream_all_walks: u64,
    /// The layers whose absent experts were uploaded for a read by layers.
    pub staged_layers: u64,
    /// How often a read borrowed expert slots.
    pub loans: u64,
    /// The most expert slots that were lent at once.
    pub largest_loan: u32,
    /// The often-used experts that were copied to another slot because theirs was being lent.
    pub relocations: u64,
}

impl ExpertReport {
    /// The totals of a back end's `reports`, if it has any.
    pub fn total<'a>(reports: impl IntoIterator<Item = &'a Self>) -> Option<ExpertCounts> {
        reports.into_iter().fold(None, |total, it| {
            let mut total: ExpertCounts = total.unwrap_or_default();
            total.read_uploads += it.read_uploads;
            total.decode_uploads += it.decode_uploads;
            total.decode_uses += it.hits + it.misses;
            Some(total)
        })
    }

    /// Hits as a share of hits and misses, or `None` before the first decode step.
    pub fn hit_rate(&self) -> Option<f64> {
        let uses = self.hits + self.misses;
        (uses > 0).then(|| self.hits as f64 / uses as f64)
    }
}
