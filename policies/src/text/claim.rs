//! Finding conditions that can never hold.
//!
//! A condition is reduced to `and` and `not` over comparisons of a subject (a variable or any other
//! expression) with a constant. Each subject is then tried at, just below and just above each of
//! its constants. A part that can't be reduced becomes an independent subject that may be true or
//! false, so a condition is never wrongly called impossible.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use itertools::Itertools;

use super::node::{Node, Text, apply};
use super::syntax::{Expr, Kind, Op};
use super::typing::Typed;

/// A condition, reduced to logic over comparisons with constants.
#[derive(Clone, Debug)]
pub(super) enum Claim {
    /// Compares a subject, which is a variable or any other expression, with a constant. The
    /// subject is identified by a hash of its text.
    Compare {
        subject: u64,
        values: Values,
        op: Op,
        constant: f64,
        is_reversed: bool,
    },
    Not(Rc<Claim>),
    /// Holds if all of its parts hold. With no parts, it always holds.
    All(Rc<[Claim]>),
}

/// The range of values that can be taken by a subject: the variable or expression that a condition
/// compares with a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Values {
    FromZero,
    Numbers,
    NumbersOrNan,
}

impl Claim {
    pub(super) fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::All(parts.into_iter().collect())
    }

    pub(super) fn negated(self) -> Self {
        Self::Not(Rc::new(self))
    }

    /// Reduces `condition` to `and` and `not` over comparisons with constants. The condition's
    /// types must have been checked.
    pub(super) fn of(condition: &Expr) -> Self {
        let reduced = match &condition.kind {
            Kind::Brackets(inner) => Some(Self::of(inner)),
            Kind::Not(inner) => Some(Self::of(inner).negated()),
            Kind::Chain(first, rest) => {
                let parts = [&**first].into_iter().chain(rest.iter().map(|(_, part)| part));
                match &rest[..] {
                    [(Op::And, _), ..] => Some(Self::all(parts.map(Self::of))),
                    [(Op::Or, _), ..] => {
                        Some(Self::all(parts.map(|part| Self::of(part).negated())).negated())
                    }
                    [(op, right)] => match (constant(first), constant(right)) {
                        (None, Some(right)) => Some(Self::compare(first, *op, right, false)),
                        (Some(left), None) => Some(Self::compare(right, *op, left, true)),
                        _ => None,
                    },
                    _ => None,
                }
            }
            _ => None,
        };
        reduced.unwrap_or_else(|| match constant(condition) {
            Some(0.0) => Self::all([]).negated(),
            Some(_) => Self::all([]),
            None => Self::compare(condition, Op::Equal, 1.0, false),
        })
    }

    fn compare(subject: &Expr, op: Op, constant: f64, is_reversed: bool) -> Self {
        let values = match Typed::of(subject).map(|typed| typed.node) {
            Ok(Node::Variable(variable)) if variable.is_signed() => Values::Numbers,
            Ok(Node::Variable(_)) => Values::FromZero,
            _ => Values::NumbersOrNan,
        };
        let subject = fingerprint(&subject.to_string());
        Self::Compare { subject, values, op, constant, is_reversed }
    }

    /// Whether the claim is false for every request. Each combination of values that is tried uses
    /// up some of `effort`, and the answer is `false` if that runs out.
    pub(super) fn is_impossible(&self, effort: &mut usize) -> bool {
        if *effort == 0 {
            return false;
        }
        let mut trials = BTreeMap::new();
        let size = self.gather(&mut trials);
        *effort = effort.saturating_sub(size);
        trials.values().rev().multi_cartesian_product().all(|values| {
            let values = trials.keys().rev().copied().zip(values.into_iter().copied());
            *effort = effort.saturating_sub(size);
            *effort > 0 && !self.holds(&values.collect())
        })
    }

    /// Adds to `trials` the values worth trying for each subject, which is an expression that the
    /// claim compares with a constant. Returns the number of nodes in the claim.
    fn gather(&self, trials: &mut BTreeMap<u64, Vec<f64>>) -> usize {
        match *self {
            Self::Compare { subject, values, constant, .. } => {
                let other = if values == Values::NumbersOrNan { f64::NAN } else { 0.0 };
                let near = [constant.next_down(), constant, constant.next_up()].into_iter();
                let possible = near.filter(|&value| value >= 0.0 || values != Values::FromZero);
                trials.entry(subject).or_insert_with(|| vec![other]).extend(possible);
                1
            }
            Self::Not(ref inner) => 1 + inner.gather(trials),
            Self::All(ref parts) => 1 + parts.iter().map(|part| part.gather(trials)).sum::<usize>(),
        }
    }

    fn holds(&self, values: &BTreeMap<u64, f64>) -> bool {
        match *self {
            Self::Compare { subject, op, constant, is_reversed, .. } => match is_reversed {
                false => apply(values[&subject], op, constant) != 0.0,
                true => apply(constant, op, values[&subject]) != 0.0,
            },
            Self::Not(ref inner) => !inner.holds(values),
            Self::All(ref parts) => parts.iter().all(|part| part.holds(values)),
        }
    }
}

/// The value of `expr` if it is a constant. Quoted text is represented by its hash.
fn constant(expr: &Expr) -> Option<f64> {
    match Typed::of(expr).ok()?.node {
        Node::Constant(value) => Some(value),
        Node::Text(Text::Literal(text)) => Some(fingerprint(&text) as f64),
        _ => None,
    }
}

fn fingerprint(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    hasher.finish()
}
