//! Finds the values at which a script's comparisons change their outcome, so that `laneway check`
//! can generate cases on both sides of each.
//!
//! A comparison can be any formula, such as `waited / 1s > 2 * priority + 30`. It is solved
//! numerically for one variable at a time, with the other variables held at typical values.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use laneway_core::{Condition, Mark, Quantity, Threshold};

use super::Script;
use super::comparisons::Comparison;
use super::node::{Node, Text, Variable};
use super::syntax::{Expr, Kind};
use super::typing::Typed;

impl Script {
    /// One threshold for each comparison in the script, including those implied by `min` and `max`.
    pub(super) fn thresholds(&self) -> Vec<Threshold> {
        self.comparisons().into_iter().filter_map(threshold).collect()
    }
}

fn threshold((left, op, right): Comparison<'_>) -> Option<Threshold> {
    let kind = Kind::Chain(Box::new(left.clone()), vec![(op, right.clone())]);
    let comparison = Expr { kind, span: left.span };
    let [whole, one, other] = [&comparison, left, right].map(|it| Some(Typed::of(it).ok()?.node));
    let (name, node, one, other) = (comparison.to_string().into(), whole?, one?, other?);
    let marks = [texts(&one, &other), texts(&other, &one), numbers(&one, &other)].concat();
    let test = Arc::new(move |view: &_, job: &_| node.holds(view, job));
    (!marks.is_empty()).then_some(Threshold { name, marks, test: Some(test) })
}

/// If `subject` is a request attribute, such as the tenant, returns a value for test requests to
/// have. Requests without the attribute test the comparison's other outcome.
fn texts(subject: &Node, other: &Node) -> Vec<Mark> {
    let Node::Text(Text::Attribute(attribute)) = subject else { return Vec::new() };
    let value = match other {
        Node::Text(Text::Literal(text)) if !text.is_empty() => text.as_str(),
        _ => "a",
    };
    vec![Mark::Text(attribute.clone(), value.into())]
}

fn numbers(left: &Node, right: &Node) -> Vec<Mark> {
    let mut variables = BTreeMap::new();
    for side in [left, right] {
        side.each_variable(&mut |variable| _ = variables.insert(variable.name, *variable));
    }
    let mut marks = Vec::new();
    for (variable, is_busy) in variables.values().flat_map(|it| [(it, false), (it, true)]) {
        let Some(quantity) = variable.quantity else { continue };
        let order = |value: i64| {
            let read = |leaf: &Node| match leaf {
                Node::Variable(other) if other.name == variable.name => value as f64,
                Node::Variable(other) => typical(other, is_busy),
                _ => is_busy.into(),
            };
            left.evaluate(&read).partial_cmp(&right.evaluate(&read))
        };
        for value in change_points(order, variable.is_signed()) {
            let mark = Mark::Number(quantity, value as f64);
            if !marks.contains(&mark) {
                marks.push(mark);
            }
        }
    }
    marks
}

/// A typical value of `variable` in a quiet engine, or in a busy one.
fn typical(variable: &Variable, is_busy: bool) -> f64 {
    use Quantity::*;
    let [quiet, busy] = match variable.quantity {
        Some(Prompt | Cached | Answer | MaxTokens | Unencoded | FreePages) => [1.0, 100.0],
        Some(Time | FirstTokenTarget | PerTokenTarget | Timeout) => [1e7, 1e9],
        Some(PictureBytes) => [0.0, 1e6],
        Some(Queue | Slots) => [1.0, 4.0],
        _ => [0.0, 1.0],
    };
    if is_busy { busy } else { quiet }
}

/// The integers at which the result of `order` changes. Powers of two are probed and the gaps
/// bisected, so at most one change is found between two neighbouring powers.
fn change_points(order: impl Fn(i64) -> Option<Ordering>, is_signed: bool) -> Vec<i64> {
    let powers = (0..62).map(|power| 1_i64 << power);
    let negative = powers.clone().rev().map(|it| -it).filter(|_| is_signed);
    let grid = negative.chain([0]).chain(powers);
    let grid: Vec<_> = grid.filter_map(|value| Some((value, order(value)?))).collect();
    let bisect = |pair: &[(i64, Ordering)]| {
        let ((mut low, before), (mut high, _)) = (pair[0], pair[1]);
        while high - low > 1 {
            let middle = low.midpoint(high);
            if order(middle) == Some(before) { low = middle } else { high = middle }
        }
        if order(high) == Some(Ordering::Equal) { high } else { low }
    };
    grid.windows(2).filter(|pair| pair[0].1 != pair[1].1).map(bisect).collect()
}
