//! A length of time that may be relative to the device's speed.

use std::fmt;
use std::time::Duration;

/// A length of time: `150ms` or `4 steps` in text. A [`Duration`] converts into one.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Interval {
    /// This long, on any device.
    Time(Duration),
    /// As long as this many undisturbed decode steps of the present streams.
    Steps(f64),
}

impl Interval {
    /// How long it is when a decode step takes `step`.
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

/// The nearest duration to any number of seconds.
pub(crate) fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}
