//! Dividing an expression into its terms, and what it does with them.

use laneway_core::{Job, Span, Term, Time, View};

use super::interval::Interval;
use crate::text::node::Node;
use crate::text::syntax::Op;
use crate::text::variables::{Source, nanos};

/// An expression with its terms taken out.
pub(super) enum Outline {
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
pub(super) enum Reading {
    Number(Node),
    Time(fn(&Job) -> Time),
}

impl Reading {
    pub(super) fn of(&self, view: &View, job: &Job) -> Term {
        match self {
            Self::Number(node) => Term::of_real(node.value(view, job)),
            Self::Time(read) => Term(read(job).0),
        }
    }
}

impl Outline {
    /// The outline of `node`, whose terms are added to `terms`.
    pub(super) fn of(node: &Node, terms: &mut Vec<Reading>) -> Self {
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
    pub(super) fn interval(&self, view: &View, spans: &[Span]) -> Option<Interval> {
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
