//! What a rule's key, or a condition, depends on. Knowing that lets the scheduler find the head of a
//! long queue without asking about every request in it.

use std::ops::RangeInclusive;

use crate::{Job, View};

/// What the key for [`Purpose::Serve`](crate::Purpose::Serve) that a rule gives a waiting request
/// depends on, or whether a [`Condition`](crate::Condition) holds for it.
///
/// A basis changes no decision, only how many questions a decision takes. One that is untrue gives
/// the wrong order, and the test kit's `check` reports that. A rule with a basis may be asked for a key
/// that isn't used, as under a `when` that is false.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Basis<'a> {
    /// It may depend on anything, so each admission ranks the whole queue.
    Anything,
    /// It depends only on the [`Job`] and the back end's capabilities: not on the time, on other
    /// requests or on state that changes. The scheduler asks when the request joins the queue, and
    /// again if its `Job` changes.
    Job,
    /// It depends on a few numbers about the request, and on anything that is the same for all
    /// requests, such as the time.
    Terms(&'a dyn Terms),
}

impl Basis<'_> {
    /// How many terms the scheduler keeps for each waiting request, if it can keep any.
    pub(super) fn terms(self) -> Option<usize> {
        match self {
            Self::Anything => None,
            Self::Job => Some(1),
            Self::Terms(terms) => Some(terms.count()),
        }
    }
}

/// The numbers about a request that a key or a condition depends on.
///
/// At any moment, two waiting requests with the same terms must get the same answer. The scheduler
/// then asks about only one of them.
pub trait Terms {
    /// How many terms a request has. This must never change.
    fn count(&self) -> usize;

    /// The term of `job` at `index`. While the request waits, this may change only if its `Job`
    /// does.
    fn term(&self, view: &View, job: &Job, index: usize) -> Term;

    /// A range that now holds the key of every request whose terms lie within `spans`, if the rule
    /// has an opinion on it. A condition counts as 1 if it holds, and otherwise as 0.
    ///
    /// The narrower the range, the more requests the scheduler can skip. With the default it asks
    /// once for each different set of terms in the queue.
    #[allow(unused_variables)]
    fn bounds(&self, view: &View, spans: &[Span]) -> RangeInclusive<f64> {
        f64::NEG_INFINITY..=f64::INFINITY
    }
}

/// One of a request's [`Terms`]: a whole number, or a real one in a form that sorts the same way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term(pub u64);

impl Term {
    const SIGN: u64 = 1 << 63;

    /// The term that stands for `number`. NaN sorts after every other number.
    pub fn of_real(number: f64) -> Self {
        let bits = if number.is_nan() { f64::NAN.abs() } else { number }.to_bits();
        Self(if bits & Self::SIGN == 0 { bits | Self::SIGN } else { !bits })
    }

    /// The number that was given to [`of_real`](Self::of_real).
    pub fn real(self) -> f64 {
        f64::from_bits(if self.0 & Self::SIGN == 0 { !self.0 } else { self.0 ^ Self::SIGN })
    }
}

/// The lowest and the highest value of one term among some waiting requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The lowest value.
    pub low: Term,
    /// The highest value.
    pub high: Term,
}

impl Span {
    /// Whether all of the requests have the same value.
    pub(super) fn is_point(&self) -> bool {
        self.low == self.high
    }

    pub(super) fn union(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }
}
