//! How fast the parts of a simulated machine are.

use std::sync::Arc;
use std::time::Duration;

use laneway_core::{CostModel, Lane, LinearCosts, Work};
use laneway_offload::Overlap;

use crate::jitter::Jitter;
use crate::sharing::{Bulk, Sharing};

#[derive(Clone, Debug)]
pub(crate) struct Speeds {
    pub(crate) read: LaneSpeeds,
    pub(crate) decode: LaneSpeeds,
    /// What the scheduler is told of a step's compute time.
    pub(crate) estimate: Arc<dyn CostModel>,
    pub(crate) sharing: Option<Sharing>,
    pub(crate) jitter: Jitter,
    /// The speed of allocating pinned memory, in bytes per second. The whole device stalls
    /// meanwhile.
    pub(crate) pinning: f64,
}

#[derive(Clone, Debug)]
pub(crate) struct LaneSpeeds {
    /// A step's mean compute time when it has the device to itself.
    pub(crate) compute: Arc<dyn CostModel>,
    /// How many times longer a read computes when it leaves some of the device to the streams, or a
    /// decode step when it begins on a stage that is running a read.
    pub(crate) beside: f64,
    /// The bandwidth from the host to a device, in bytes per second.
    pub(crate) link: f64,
    /// The share of a layer's computing that overlaps the upload of its experts.
    pub(crate) overlap: f64,
}

impl Default for Speeds {
    fn default() -> Self {
        let (compute, unlimited) = (Arc::new(LinearCosts::default()), f64::INFINITY);
        let lane =
            LaneSpeeds { compute: compute.clone(), beside: 1.0, link: unlimited, overlap: 0.0 };
        let (sharing, jitter) = Default::default();
        Self {
            read: lane.clone(),
            decode: lane,
            estimate: compute,
            sharing,
            jitter,
            pinning: unlimited,
        }
    }
}

impl LaneSpeeds {
    /// The share of a layer's computing that can overlap the uploads of its experts, unless the
    /// step is part of a read by layers.
    pub(crate) fn overlap(&self) -> Overlap {
        Overlap { routed: self.overlap, stream_all: self.overlap, by_layers: 0.0 }
    }
}

impl Speeds {
    pub(crate) fn of(&self, lane: Lane) -> &LaneSpeeds {
        if lane == Lane::Read { &self.read } else { &self.decode }
    }
}

/// The bulk of a step that does `work` at these `costs`, in a model of this many `layers`.
pub(crate) fn bulk(lane: Lane, work: &Work, costs: &dyn CostModel, layers: u32) -> Bulk {
    // An encoder step counts as the rows of text that cost as much.
    let rows = work.rows.0.max((work.encoded / u64::from(layers)).try_into().unwrap_or(u32::MAX));
    if lane == Lane::Decode {
        return Bulk { rows, attention: 0.0 };
    }
    let mut rest = *work;
    (rest.attended, rest.context) = (0, 0);
    let attention = 1.0 - costs.predict(&rest).div_duration_f64(costs.predict(work));
    Bulk { rows, attention: attention.max(0.0) }
}

/// Rounds `seconds` to the nearest nanosecond, and saturates instead of panicking.
pub(crate) fn seconds(seconds: f64) -> Duration {
    Duration::from_nanos((seconds * 1e9).round() as u64)
}
