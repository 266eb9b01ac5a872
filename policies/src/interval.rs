//! A length of time that may be relative to the device's speed.

use std::time::Duration;

use derive_more::{Display, From};

/// A length of time: `150ms` or `4 steps` in text. A [`Duration`] converts into one.
#[derive(Clone, Copy, Debug, Display, From, PartialEq)]
#[non_exhaustive]
pub enum Interval {
    /// A fixed time, whatever the device's speed.
    #[display("{_0:?}")]
    #[from]
    Time(Duration),
    /// A multiple of the time that one decode step of the current streams takes when no prompt is
    /// being read.
    #[display("{_0} steps")]
    Steps(f64),
}

impl Interval {
    /// The interval as a duration, given that one decode step takes `step`.
    pub fn given(self, step: Duration) -> Duration {
        match self {
            Self::Time(time) => time,
            // Negative values and NaN become zero, and values that are too large the maximum.
            Self::Steps(steps) => {
                let seconds = (step.as_secs_f64() * steps).max(0.0);
                Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
            }
        }
    }
}
