//! Evaluating an expression whose types have been checked.

use std::sync::Arc;

use laneway_core::{Attribute, Condition, Job, Quantity, Request, View};

use super::syntax::Op;
use super::variables::{CALLS_TOOL, Source};

/// A type-checked expression, which evaluates to a number. A condition evaluates to 1 or 0.
#[derive(Clone, Debug)]
pub(super) enum Node {
    Constant(f64),
    Variable(Variable),
    /// Exists only during type checking. Text can only be compared, so it always ends up inside a
    /// [`Self::Same`].
    Text(Text),
    Same(Text, Text),
    Chain(Box<Node>, Vec<(Op, Node)>),
    If(Box<[Node; 3]>),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Variable {
    pub(super) name: &'static str,
    pub(super) source: Source,
    /// What a generated test case must vary to change this variable. `None` for booleans.
    pub(super) quantity: Option<Quantity>,
}

impl Variable {
    pub(super) fn is_signed(&self) -> bool {
        self.quantity == Some(Quantity::Priority)
    }

    /// An upper bound on the variable's absolute value. Targets and timeouts have none, because
    /// they are infinite for a request that doesn't set them.
    fn magnitude(&self) -> f64 {
        use Quantity::{FirstTokenTarget, PerTokenTarget, Timeout};
        match self.quantity {
            Some(FirstTokenTarget | PerTokenTarget | Timeout) => f64::INFINITY,
            _ => u128::MAX as f64,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Text {
    Literal(String),
    Attribute(Attribute),
}

impl Node {
    /// Builds `self op other`, folding it to a constant if both sides are constants.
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
        self.evaluate(&|leaf| match leaf {
            Self::Variable(variable) => variable.source.read(view, job),
            Self::Same(one, other) => {
                let (request, tool) = (&*job.request, job.tool.as_ref());
                (one.of(request, tool) == other.of(request, tool)).into()
            }
            _ => f64::NAN,
        })
    }

    /// Evaluates the expression. `read` supplies the value of each variable and of each comparison
    /// of texts.
    pub(super) fn evaluate(&self, read: &impl Fn(&Self) -> f64) -> f64 {
        match self {
            Self::Constant(value) => *value,
            Self::Variable(_) | Self::Text(_) | Self::Same(..) => read(self),
            Self::Chain(first, rest) => rest
                .iter()
                .fold(first.evaluate(read), |left, (op, it)| apply(left, *op, it.evaluate(read))),
            Self::If(parts) => {
                let [condition, yes, no] = &**parts;
                if condition.evaluate(read) != 0.0 { yes } else { no }.evaluate(read)
            }
        }
    }

    pub(super) fn each_variable(&self, visit: &mut impl FnMut(&Variable)) {
        match self {
            Self::Constant(_) | Self::Text(_) | Self::Same(..) => {}
            Self::Variable(variable) => visit(variable),
            Self::Chain(first, rest) => {
                first.each_variable(visit);
                rest.iter().for_each(|(_, part)| part.each_variable(visit));
            }
            Self::If(parts) => parts.iter().for_each(|part| part.each_variable(visit)),
        }
    }

    /// Whether the expression reads `tool` or `calls_tool`.
    pub(super) fn reads_tool(&self) -> bool {
        let is_tool = |text: &Text| *text == Text::Attribute(Attribute::Tool);
        match self {
            Self::Constant(_) | Self::Text(_) => false,
            Self::Variable(variable) => variable.name == CALLS_TOOL,
            Self::Same(one, other) => is_tool(one) || is_tool(other),
            Self::Chain(first, rest) => {
                first.reads_tool() || rest.iter().any(|it| it.1.reads_tool())
            }
            Self::If(parts) => parts.iter().any(Self::reads_tool),
        }
    }

    /// Whether the expression might evaluate to NaN. That needs an infinite intermediate result or
    /// a division by zero, so a finite bound rules it out.
    pub(super) fn may_be_nan(&self) -> bool {
        !matches!(self, Self::Variable(_)) && !self.magnitude().is_finite()
    }

    /// An upper bound on the expression's absolute value. It is not finite if no bound is known.
    fn magnitude(&self) -> f64 {
        match self {
            Self::Constant(value) => value.abs(),
            Self::Variable(variable) => variable.magnitude(),
            Self::Text(_) | Self::Same(..) => 1.0,
            Self::Chain(first, rest) => {
                rest.iter().fold(first.magnitude(), |left, (op, right)| match (op, right) {
                    (Op::Add | Op::Subtract | Op::Min | Op::Max, _) => left + right.magnitude(),
                    (Op::Multiply, _) => left * right.magnitude(),
                    (Op::Divide, Self::Constant(divisor)) => left / divisor.abs(),
                    (Op::Divide, _) => f64::INFINITY,
                    _ => 1.0,
                })
            }
            Self::If(parts) => parts[1].magnitude() + parts[2].magnitude(),
        }
    }
}

impl Condition for Node {
    fn holds(&self, view: &View, job: &Job) -> bool {
        self.value(view, job) != 0.0
    }
}

impl Text {
    /// This text's value for `request`, whose answer calls `tool`. An attribute that the request
    /// lacks is the empty string.
    pub(super) fn of<'a>(&'a self, request: &'a Request, tool: Option<&'a Arc<str>>) -> &'a str {
        let field = match self {
            Self::Literal(text) => return text,
            Self::Attribute(Attribute::Label(name)) => request.labels.get(name.as_str()),
            Self::Attribute(Attribute::Tenant) => request.tenant.as_ref(),
            Self::Attribute(Attribute::Conversation) => request.conversation.as_ref(),
            Self::Attribute(Attribute::Variant) => request.variant.as_ref(),
            Self::Attribute(Attribute::Tool) => tool,
            Self::Attribute(_) => None,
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
