//! Evaluating an expression whose types have been checked.

use laneway_core::{Condition, Job, View};

use super::syntax::Op;

/// Gives a number. A condition gives 1 or 0.
#[derive(Clone, Debug)]
pub(super) enum Node {
    Constant(f64),
    Variable(Variable),
    /// Text can only be compared, and so is found only on the way to a [`Self::Same`].
    Text(Text),
    Same(Text, Text),
    Chain(Box<Node>, Vec<(Op, Node)>),
    If(Box<[Node; 3]>),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Variable {
    pub(super) read: fn(&View, &Job) -> f64,
    pub(super) is_signed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Text {
    Literal(String),
    Label(String),
    Tenant,
    Conversation,
    Variant,
}

impl Node {
    /// `self op other`, worked out now if both are constants.
    pub(super) fn then(self, op: Op, other: Self) -> Self {
        match (self, other) {
            (Self::Constant(left), Self::Constant(right)) => Self::Constant(apply(left, op, right)),
            (Self::Chain(first, mut rest), other) => {
                rest.push((op, other));
                Self::Chain(first, rest)
            }
            (first, other) => Self::Chain(Box::new(first), vec![(op, other)]),
        }
    }

    pub(super) fn negated(self) -> Self {
        self.then(Op::Equal, Self::Constant(0.0))
    }

    pub(super) fn value(&self, view: &View, job: &Job) -> f64 {
        match self {
            Self::Constant(value) => *value,
            Self::Variable(variable) => (variable.read)(view, job),
            Self::Text(_) => f64::NAN,
            Self::Same(one, other) => (one.of(job) == other.of(job)).into(),
            Self::Chain(first, rest) => {
                rest.iter().fold(first.value(view, job), |left, (op, it)| {
                    apply(left, *op, it.value(view, job))
                })
            }
            Self::If(parts) => {
                let [condition, yes, no] = &**parts;
                if condition.holds(view, job) { yes } else { no }.value(view, job)
            }
        }
    }
}

impl Condition for Node {
    fn holds(&self, view: &View, job: &Job) -> bool {
        self.value(view, job) != 0.0
    }
}

impl Text {
    /// What a request lacks is empty.
    fn of<'a>(&'a self, job: &'a Job) -> &'a str {
        let field = match self {
            Self::Literal(text) => return text,
            Self::Label(name) => job.request.labels.get(name.as_str()),
            Self::Tenant => job.request.tenant.as_ref(),
            Self::Conversation => job.request.conversation.as_ref(),
            Self::Variant => job.request.variant.as_ref(),
        };
        field.map_or("", |text| text)
    }
}

pub(super) fn apply(left: f64, op: Op, right: f64) -> f64 {
    match op {
        Op::Or | Op::Max => left.max(right),
        Op::And | Op::Min => left.min(right),
        Op::Equal => (left == right).into(),
        Op::Unequal => (left != right).into(),
        Op::Less => (left < right).into(),
        Op::AtMost => (left <= right).into(),
        Op::Greater => (left > right).into(),
        Op::AtLeast => (left >= right).into(),
        Op::Add => left + right,
        Op::Subtract => left - right,
        Op::Multiply => left * right,
        Op::Divide => left / right,
    }
}
