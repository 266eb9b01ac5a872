//! The random variation of steps' times.

use serde::{Deserialize, Serialize};

/// A profile's `[jitter]`: the standard deviation of a step's time, as a share of that time.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Jitter {
    /// Of a step that has the device to itself.
    pub(crate) alone: f64,
    /// Of a step that runs beside the other lane's.
    pub(crate) beside: f64,
}

impl Jitter {
    /// Turns 64 random bits into a factor for a step's time. The factors are about log-normal, with
    /// a mean of 1.
    pub(crate) fn factor(self, is_beside: bool, bits: u64) -> f64 {
        let deviation = if is_beside { self.beside } else { self.alone };
        if deviation == 0.0 {
            return 1.0;
        }
        // The sum of four uniform numbers is nearly normal, and their variances add up to a third.
        let uniform = |shift: u32| f64::from((bits >> shift) as u16) / f64::from(u16::MAX) - 0.5;
        let normal = [0, 16, 32, 48].map(uniform).iter().sum::<f64>() * 3_f64.sqrt();
        (deviation * (normal - deviation / 2.0)).exp()
    }
}
