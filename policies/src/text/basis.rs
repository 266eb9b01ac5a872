//! What an expression depends on, so that `order_by` and `when` needn't be asked about a whole queue.
//!
//! An expression's [`Terms`] are its largest parts that depend only on the request, and the times that
//! its waits count from. Its bounds come from interval arithmetic on their spans.

use std::ops::RangeInclusive;

use laneway_core::{
    Basis, Condition, Job, Policy, Purpose, Questions, Span, Term, Terms, Time, View,
};

use super::node::{Node, apply};
use super::syntax::Op;
use super::typing::Typed;
use super::variables::{Source, nanos};
use super::{Argument, Mistake};
use crate::Formula;
use crate::rules::{RankBy, order_by};

/// An expression, with what it depends on.
pub(super) struct Expression {
    node: Node,
    outline: Outline,
    terms: Vec<Reading>,
}

/// An expression with its terms taken out.
enum Outline {
    Constant(f64),
    /// A variable that is the same for every request.
    Engine(fn(&View) -> f64),
    /// The term at this index.
    Number(usize),
    /// How long ago the term at this index was.
    Since(usize),
    Chain(Box<Outline>, Vec<(Op, Outline)>),
    If(Box<[Outline; 3]>),
}

/// How a term is read from a request.
enum Reading {
    Number(Node),
    Time(fn(&Job) -> Time),
}

impl Expression {
    pub(super) fn new(node: Node) -> Self {
        let mut terms = Vec::new();
        Self { outline: Outline::of(&node, &mut terms), node, terms }
    }
}

impl Outline {
    /// The outline of `node`, whose terms are added to `terms`.
    fn of(node: &Node, terms: &mut Vec<Reading>) -> Self {
        let mut is_of_job = true;
        node.each_variable(&mut |it| is_of_job &= matches!(it.source, Source::Job(_)));
        let mut add = |reading| {
            terms.push(reading);
            terms.len() - 1
        };
        match node {
            Node::Constant(value) => Self::Constant(*value),
            Node::Chain(first, rest) if !is_of_job => {
                let first = Box::new(Self::of(first, terms));
                Self::Chain(first, rest.iter().map(|(op, it)| (*op, Self::of(it, terms))).collect())
            }
            Node::If(parts) if !is_of_job => {
                Self::If(Box::new(parts.each_ref().map(|part| Self::of(part, terms))))
            }
            Node::Variable(variable) => match variable.source {
                Source::Job(_) => Self::Number(add(Reading::Number(node.clone()))),
                Source::Engine(read) => Self::Engine(read),
                Source::Since(read) => Self::Since(add(Reading::Time(read))),
            },
            _ => Self::Number(add(Reading::Number(node.clone()))),
        }
    }

    /// The values that the expression can now have, or `None` if it might be NaN.
    fn interval(&self, view: &View, spans: &[Span]) -> Option<Interval> {
        match self {
            Self::Constant(value) => Interval::around([*value]),
            Self::Engine(read) => Interval::around([read(view)]),
            Self::Number(at) => Interval::around([spans[*at].low.real(), spans[*at].high.real()]),
            Self::Since(at) => {
                let since = |Term(time)| nanos(view.now() - Time(time));
                Interval::around([since(spans[*at].high), since(spans[*at].low)])
            }
            Self::Chain(first, rest) => {
                rest.iter().try_fold(first.interval(view, spans)?, |left, (op, right)| {
                    left.apply(*op, right.interval(view, spans)?)
                })
            }
            Self::If(parts) => {
                let [condition, yes, no] = parts.each_ref().map(|part| part.interval(view, spans));
                match condition {
                    Some(it) if !it.has(0.0) => yes,
                    Some(it) if it.low == it.high => no,
                    _ => Interval::around([yes?.low, yes?.high, no?.low, no?.high]),
                }
            }
        }
    }
}

/// All the numbers from `low` to `high`, neither of which is NaN.
#[derive(Clone, Copy)]
struct Interval {
    low: f64,
    high: f64,
}

impl Interval {
    /// The narrowest interval that has all of `values`, unless one of them is NaN.
    fn around<const N: usize>(values: [f64; N]) -> Option<Self> {
        let empty = Self { low: f64::INFINITY, high: f64::NEG_INFINITY };
        values.into_iter().try_fold(empty, |Self { low, high }, value| {
            (!value.is_nan()).then(|| Self { low: low.min(value), high: high.max(value) })
        })
    }

    fn has(self, value: f64) -> bool {
        self.low <= value && value <= self.high
    }

    fn is_finite(self) -> bool {
        self.low.is_finite() && self.high.is_finite()
    }

    /// The results of `op` on any number of this interval and any of `other`.
    fn apply(self, op: Op, other: Self) -> Option<Self> {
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

impl Terms for Expression {
    fn count(&self) -> usize {
        self.terms.len()
    }

    fn term(&self, view: &View, job: &Job, index: usize) -> Term {
        match &self.terms[index] {
            Reading::Number(node) => Term::of_real(node.value(view, job)),
            Reading::Time(read) => Term(read(job).0),
        }
    }

    fn bounds(&self, view: &View, spans: &[Span]) -> RangeInclusive<f64> {
        let interval = self.outline.interval(view, spans);
        interval.map_or(f64::NEG_INFINITY..=f64::INFINITY, |it| it.low..=it.high)
    }
}

impl Condition for Expression {
    fn holds(&self, view: &View, job: &Job) -> bool {
        self.node.holds(view, job)
    }

    fn basis(&self) -> Basis<'_> {
        match self.outline {
            Outline::Constant(_) | Outline::Number(_) => Basis::Job,
            _ => Basis::Terms(self),
        }
    }
}

/// The rule `order_by`, with the basis of its expression.
pub(super) struct OrderBy {
    rule: RankBy<Formula>,
    key: Expression,
}

impl Argument for OrderBy {
    fn read(value: Typed) -> Result<Self, Mistake> {
        let node = value.number()?.node;
        let key = Expression::new(node.clone());
        Ok(Self { rule: order_by(Box::new(move |view, job| node.value(view, job))), key })
    }
}

impl Policy for OrderBy {
    fn answers(&self) -> Questions {
        self.rule.answers()
    }

    fn rank(&self, view: &View, job: &Job, purpose: Purpose) -> Option<f64> {
        self.rule.rank(view, job, purpose)
    }

    fn basis(&self) -> Basis<'_> {
        self.key.basis()
    }
}
