//! How fast the parts of a simulated machine are.

use std::sync::Arc;
use std::time::Duration;

use laneway_core::{CostModel, LinearCosts};

#[derive(Clone, Debug)]
pub(crate) struct Speeds {
    /// Predicts a step's compute time when it has the device to itself.
    pub(crate) compute: Arc<dyn CostModel>,
    /// How many times longer a read takes when it leaves some of the device to the streams.
    pub(crate) read_beside: f64,
    /// How many times longer a decode step takes on a stage that is also running a read.
    pub(crate) decode_beside: f64,
    /// The bandwidth from the host to a device, in bytes per second.
    pub(crate) link: f64,
    /// The speed of allocating pinned memory, in bytes per second. The whole device stalls
    /// meanwhile.
    pub(crate) pinning: f64,
    /// The share of a layer's computing that overlaps the upload of its experts.
    pub(crate) overlap: f64,
}

impl Default for Speeds {
    fn default() -> Self {
        Self {
            compute: Arc::new(LinearCosts::default()),
            read_beside: 1.0,
            decode_beside: 1.0,
            link: f64::INFINITY,
            pinning: f64::INFINITY,
            overlap: 0.0,
        }
    }
}

/// Rounds `seconds` to the nearest nanosecond, and saturates instead of panicking.
pub(crate) fn seconds(seconds: f64) -> Duration {
    Duration::from_nanos((seconds * 1e9).round() as u64)
}
