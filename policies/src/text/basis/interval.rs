//! Interval arithmetic: bounding an operator's result from the bounds of its operands.

use crate::text::node::apply;
use crate::text::syntax::Op;

/// All the numbers from `low` to `high`, neither of which is NaN.
#[derive(Clone, Copy)]
pub(super) struct Interval {
    pub(super) low: f64,
    pub(super) high: f64,
}

impl Interval {
    /// The narrowest interval that has all of `values`, unless one of them is NaN.
    pub(super) fn around<const N: usize>(values: [f64; N]) -> Option<Self> {
        let empty = Self { low: f64::INFINITY, high: f64::NEG_INFINITY };
        values.into_iter().try_fold(empty, |Self { low, high }, value| {
            (!value.is_nan()).then(|| Self { low: low.min(value), high: high.max(value) })
        })
    }

    pub(super) fn has(self, value: f64) -> bool {
        self.low <= value && value <= self.high
    }

    pub(super) fn is_finite(self) -> bool {
        self.low.is_finite() && self.high.is_finite()
    }

    /// The results of `op` on any number of this interval and any of `other`.
    pub(super) fn apply(self, op: Op, other: Self) -> Option<Self> {
        let overlap = self.low <= other.high && other.low <= self.high;
        let are_points = self.low == self.high && other.low == other.high;
        match op {
            Op::Equal | Op::Unequal if overlap && !are_points => Self::around([0.0, 1.0]),
            Op::Divide if other.has(0.0) => None,
            Op::Multiply if self.has(0.0) && !other.is_finite() => None,
            Op::Multiply if other.has(0.0) && !self.is_finite() => None,
            // In every other case the result only rises or only falls with each side, even after
            // rounding. So its extremes are at the corners.
            _ => Self::around([
                apply(self.low, op, other.low),
                apply(self.low, op, other.high),
                apply(self.high, op, other.low),
                apply(self.high, op, other.high),
            ]),
        }
    }
}
