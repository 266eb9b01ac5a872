//! How fast the parts of a simulated machine are.

use std::sync::Arc;
use std::time::Duration;

use laneway_core::{CostModel, LinearCosts};

#[derive(Clone, Debug)]
pub(crate) struct Speeds {
    /// How long a step computes with the device to itself.
    pub(crate) compute: Arc<dyn CostModel>,
    /// How many times longer a read computes when it leaves room for the streams.
    pub(crate) read_beside: f64,
    /// How many times longer a decode step computes on a stage that a read is on.
    pub(crate) decode_beside: f64,
    /// The bytes per second that go to a device.
    pub(crate) link: f64,
    /// The bytes per second that can be pinned. The whole device stalls meanwhile.
    pub(crate) pinning: f64,
    /// The share of a layer's computing that runs while its experts go up.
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

/// The nearest duration to any number of seconds.
pub(crate) fn seconds(seconds: f64) -> Duration {
    Duration::from_nanos((seconds * 1e9).round() as u64)
}
