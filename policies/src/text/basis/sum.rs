//! Narrow bounds for an ageing order, such as `prompt_tokens * 1ms - waited * 0.1`.
//!
//! Interval arithmetic would pair a group's shortest prompt with its longest wait. But time moves
//! every request's key by the same amount, so the keys at time zero give the order at any time.

use laneway_core::{Span, Term, Time};

use super::interval::Interval;
use super::outline::Outline;
use crate::text::syntax::Op;

/// The most by which rounding can move a sum, as a share of its addends' sizes. An f64 is exact to
/// about 1e-16, so this allows for thousands of operations.
const ROUNDING: f64 = 1e-12;

/// An expression that only adds up its terms and their ages, each times a constant.
pub(super) struct Sum(Vec<(f64, Addend)>);

/// What a constant is multiplied by. The indices are those of an [`Outline`]'s terms.
#[derive(Clone, Copy)]
enum Addend {
    One,
    Number(usize),
    Since(usize),
}

impl Sum {
    /// The sum that `outline` is, if it is one.
    pub(super) fn of(outline: &Outline) -> Option<Self> {
        let only = |factor, addend| Some(Self(vec![(factor, addend)]));
        match outline {
            Outline::Constant(value) => only(*value, Addend::One),
            Outline::Number(at) => only(1.0, Addend::Number(*at)),
            Outline::Since(at) => only(1.0, Addend::Since(*at)),
            Outline::Chain(first, rest) => rest
                .iter()
                .try_fold(Self::of(first)?, |left, (op, it)| left.apply(*op, Self::of(it)?)),
            Outline::Engine(_) | Outline::If(_) => None,
        }
    }

    fn apply(mut self, op: Op, other: Self) -> Option<Self> {
        match (op, &self.0[..], &other.0[..]) {
            (Op::Add, ..) => self.0.extend(other.0),
            (Op::Subtract, ..) => self.0.extend(other.times(-1.0).0),
            (Op::Multiply, _, &[(factor, Addend::One)]) => return Some(self.times(factor)),
            (Op::Multiply, &[(factor, Addend::One)], _) => return Some(other.times(factor)),
            (Op::Divide, _, &[(divisor, Addend::One)]) => return Some(self.times(1.0 / divisor)),
            _ => return None,
        }
        Some(self)
    }

    fn times(mut self, by: f64) -> Self {
        self.0.iter_mut().for_each(|(factor, _)| *factor *= by);
        self
    }

    /// The sum's value at time zero, when every age is negative, for the request whose terms `term`
    /// gives.
    pub(super) fn at_zero(&self, term: impl Fn(usize) -> Term) -> Term {
        let value = |addend| match addend {
            Addend::One => 1.0,
            Addend::Number(at) => term(at).real(),
            Addend::Since(at) => -(term(at).0 as f64),
        };
        Term::of_real(self.0.iter().map(|&(factor, addend)| factor * value(addend)).sum())
    }

    /// The values that the sum has `now`, from the spans of its values `at_zero` and of its terms.
    /// `None` if any of them is not finite.
    pub(super) fn interval(&self, now: Time, at_zero: Span, spans: &[Span]) -> Option<Interval> {
        let (now, mut drift, mut size) = (now.0 as f64, 0.0, 0.0);
        for &(factor, addend) in &self.0 {
            size += factor.abs()
                * match addend {
                    Addend::One => 1.0,
                    Addend::Number(at) => spans[at].low.real().abs() + spans[at].high.real().abs(),
                    Addend::Since(_) => {
                        drift += factor * now;
                        now
                    }
                };
        }
        let (low, high) = (at_zero.low.real() + drift, at_zero.high.real() + drift);
        Interval::around([low - size * ROUNDING, high + size * ROUNDING])
            .filter(|it| it.is_finite())
    }
}
