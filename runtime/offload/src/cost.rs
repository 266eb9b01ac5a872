//! Predicts the time that uploading absent experts adds to a layer.

use laneway_core::plan::lending::Lending;
use laneway_core::{Rows, Supply, Work};

use crate::Schedule;

/// For each [`Schedule`], the share of a layer's computing, from 0 to 1, during which its uploads
/// can run too.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overlap {
    /// The share of a layer's computing during which its uploads can run too, under
    /// [`Schedule::Routed`].
    pub routed: f64,
    /// The share of a layer's computing during which its uploads can run too, under
    /// [`Schedule::StreamAll`].
    pub stream_all: f64,
    /// The share that can overlap under [`Schedule::ByLayers`].
    pub by_layers: f64,
}

impl Overlap {
    /// How far uploads overlap with computing on a GPU. Uploads that start before the routes are
    /// known run while the GPU computes, but the GPU waits for uploads that depend on the routes.
    pub const CARD: Self = Self { routed: 0.0, stream_all: 1.0, by_layers: 1.0 };

    /// The seconds for a layer that computes for `compute` seconds and uploads for `link` seconds.
    pub fn layer(&self, schedule: Schedule, compute: f64, link: f64) -> f64 {
        let share = match schedule {
            Schedule::Routed => self.routed,
            Schedule::StreamAll => self.stream_all,
            Schedule::ByLayers => self.by_layers,
        };
        compute + (link - compute * share).max(0.0)
    }
}

/// The cost model of one stage's expert cache and link.
#[derive(Clone, Copy, Debug)]
pub struct StreamingCost {
    /// The cache, and what reads borrow from it.
    pub lending: Lending,
    /// A read step of this many rows or more uploads every absent expert, without waiting for
    /// routes.
    pub stream_all_from: Rows,
    /// The seconds to upload one expert.
    pub upload: f64,
    /// The share of the device's computing that overlaps uploads.
    pub overlap: Overlap,
}

impl StreamingCost {
    /// The seconds, uploads included, for one layer of `work` that computes for `compute` seconds.
    ///
    /// `misses` is given the share of all experts that the cache lacks, and estimates how many of a
    /// layer's absent experts the rows are routed to.
    pub fn layer(&self, work: &Work, compute: f64, misses: impl FnOnce(f64) -> f64) -> f64 {
        let lending = &self.lending;
        let (schedule, lent) = match work.supply {
            Supply::Staged => return compute,
            Supply::Staging => (Schedule::ByLayers, lending.staging_slots()),
            _ if work.rows >= self.stream_all_from => {
                (Schedule::StreamAll, lending.loan(work.rows))
            }
            _ => (Schedule::Routed, lending.loan(work.rows)),
        };
        let absent = f64::from(lending.absent(lent)) / f64::from(lending.experts.max(1));
        let uploads = match schedule {
            Schedule::Routed => misses(absent),
            Schedule::StreamAll | Schedule::ByLayers => absent * f64::from(lending.per_layer),
        };
        self.overlap.layer(schedule, compute, uploads * self.upload)
    }
}
