//! A length of time that may be relative to the device's speed.

use std::fmt;
use std::time::Duration;

/// A length of time: `150ms` or `4 steps` in text. A [`Duration`] converts into one.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Interval {
    /// A fixed time, whatever the device's speed.
    Time(Duration),
    /// A multiple of the time that one decode step of the current streams takes when no prompt is
    /// being read.
    Steps(f64),
}

impl Interval {
    /// The interval as a duration, given that one decode step takes `step`.
    pub fn given(self, step: Duration) -> Duration {
        match self {
            Self::Time(time) => time,
            Self::Steps(steps) => seconds(step.as_secs_f64() * steps),
        }
    }
}

impl From<Duration> for Interval {
    fn from(time: Duration) -> Self {
        Self::Time(time)
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time(time) => write!(f, "{time:?}"),
            Self::Steps(steps) => write!(f, "{steps} steps"),
        }
    }
}

/// Converts seconds to a duration without panicking. Negative values and NaN become zero, and
/// values that are too large become `Duration::MAX`.
pub(crate) fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}
