//! Counters that show what an expert cache has done.

use std::sync::Arc;

use laneway_core::Bytes;
use parking_lot::Mutex;

/// One stage's expert cache, and what it has done since its back end was ready.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ExpertReport {
    /// The slots that hold experts or are lent. The two rings have some more.
    pub slots: u32,
    /// The size of a slot.
    pub slot_size: Bytes,
    /// The bytes a second that the device expects of its link.
    pub link_rate: f64,
    /// How often a decode step wanted an expert that was in the cache.
    pub hits: u64,
    /// How often it wasn't.
    pub misses: u64,
    /// The hits and misses of each expert, one layer after another.
    pub uses: Vec<u64>,
    /// The experts that went up for reads.
    pub read_uploads: u64,
    /// The experts that went up for decode steps.
    pub decode_uploads: u64,
    /// The experts that the host's cores computed for decode steps, in place of going up.
    pub hosted: u64,
    /// The experts that went up into slots that a read had given back.
    pub refills: u64,
    /// The size of all three kinds together.
    pub uploaded: Bytes,
    /// The times that a step went through a layer and moved only the experts that it routed to.
    pub routed_walks: u64,
    /// The times that it streamed all of the layer's absent experts.
    pub stream_all_walks: u64,
    /// The layers whose absent experts went up for a read by layers.
    pub staged_layers: u64,
    /// The times that a read borrowed slots.
    pub loans: u64,
    /// The most slots that were lent at once.
    pub largest_loan: u32,
    /// The hot experts that moved out of slots as those were lent.
    pub relocations: u64,
}

impl ExpertReport {
    /// The share of decode steps' experts that were in the cache, if there have been any.
    pub fn hit_rate(&self) -> Option<f64> {
        let uses = self.hits + self.misses;
        (uses > 0).then(|| self.hits as f64 / uses as f64)
    }

    fn restart(&mut self) {
        let Self { slots, slot_size, link_rate, .. } = *self;
        *self =
            Self { slots, slot_size, link_rate, uses: vec![0; self.uses.len()], ..Self::default() };
    }
}

/// Reads the counters of a back end's expert caches, also while an engine owns the back end.
#[derive(Clone, Debug, Default)]
pub struct ExpertMeter(pub(crate) Vec<Arc<Mutex<ExpertReport>>>);

impl ExpertMeter {
    /// A report for each stage that has a cache, in order.
    pub fn read(&self) -> Vec<ExpertReport> {
        self.0.iter().map(|report| report.lock().clone()).collect()
    }

    /// Sets the counters to zero.
    pub fn restart(&self) {
        self.0.iter().for_each(|report| report.lock().restart());
    }
}
