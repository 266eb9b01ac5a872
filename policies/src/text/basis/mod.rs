//! What an expression depends on, so that `order_by` and `when` needn't be asked about a whole queue.
//!
//! An expression's [`Terms`] are its largest parts that depend only on the request, and the times that
//! its waits count from. Its bounds come from interval arithmetic on their spans. A [`Sum`] has one more
//! term, before those, which gives much narrower bounds.

mod interval;
mod outline;
mod sum;

use std::ops::RangeInclusive;

use laneway_core::{Basis, Condition, Job, Policy, Purpose, Questions, Span, Term, Terms, View};

use self::outline::{Outline, Reading};
use self::sum::Sum;
use super::node::Node;
use super::typing::Typed;
use super::{Argument, Mistake};
use crate::Formula;
use crate::rules::{RankBy, order_by};

/// An expression, with what it depends on.
pub(super) struct Expression {
    node: Node,
    outline: Outline,
    terms: Vec<Reading>,
    sum: Option<Sum>,
}

impl Expression {
    pub(super) fn new(node: Node) -> Self {
        let mut terms = Vec::new();
        let outline = Outline::of(&node, &mut terms);
        let sum = Sum::of(&outline).filter(|_| terms.len() > 1);
        Self { node, outline, terms, sum }
    }
}

impl Terms for Expression {
    fn count(&self) -> usize {
        usize::from(self.sum.is_some()) + self.terms.len()
    }

    fn term(&self, view: &View, job: &Job, index: usize) -> Term {
        let read = |at: usize| self.terms[at].of(view, job);
        match &self.sum {
            Some(sum) if index == 0 => sum.at_zero(read),
            Some(_) => read(index - 1),
            None => read(index),
        }
    }

    fn bounds(&self, view: &View, spans: &[Span]) -> RangeInclusive<f64> {
        let own = &spans[usize::from(self.sum.is_some())..];
        let narrow = self.sum.as_ref().and_then(|sum| sum.interval(view.now(), spans[0], own));
        let interval = narrow.or_else(|| self.outline.interval(view, own));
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
