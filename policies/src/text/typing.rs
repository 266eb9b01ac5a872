//! Checking an expression's names and units.

use laneway_core::Attribute;

use super::node::{Node, Text};
use super::syntax::{Expr, Kind, Name, Op, Span};
use super::unit::{self, Type};
use super::{Mistake, variables};

/// An expression whose names and units have been checked, with its type.
#[derive(Debug)]
pub struct Typed {
    pub(super) node: Node,
    pub(super) kind: Type,
    pub(super) span: Span,
}

impl Typed {
    pub(super) fn of(expr: &Expr) -> Result<Self, Mistake> {
        let (node, kind) = match &expr.kind {
            Kind::Number(digits, unit) => {
                let (kind, scale) = unit.as_ref().map_or(Ok((Type::PLAIN, 1.0)), unit::find)?;
                let number = digits.replace('_', "").parse().unwrap_or(f64::INFINITY);
                (Node::Constant(number * scale), kind)
            }
            Kind::Text(text) => (Node::Text(Text::Literal(text.clone())), Type::Text),
            Kind::Variable(name) => variables::find(name)?,
            Kind::Function(name, arguments) => function(name, arguments, expr.span)?,
            Kind::Brackets(inner) => Self::of(inner)?.parts(),
            Kind::Not(inner) => (Self::of(inner)?.require(Type::Truth)?.negated(), Type::Truth),
            Kind::Minus(inner) => {
                let (node, kind) = Self::of(inner)?.number()?.parts();
                (node.then(Op::Multiply, Node::Constant(-1.0)), kind)
            }
            Kind::Chain(first, rest) => {
                let join = |left: Self, (op, right): &(Op, Expr)| left.join(*op, Self::of(right)?);
                rest.iter().try_fold(Self::of(first)?, join)?.parts()
            }
        };
        match node {
            Node::Constant(value) if !value.is_finite() => {
                Err(Mistake::new(expr.span, "this number is too large"))
            }
            _ => Ok(Self { node, kind, span: expr.span }),
        }
    }

    /// Returns the expression if it has the type `wanted`, and otherwise an error with an example.
    pub(super) fn require(self, wanted: Type) -> Result<Node, Mistake> {
        if self.kind == wanted {
            return Ok(self.node);
        }
        let mistake = Mistake::new(self.span, format!("expected {wanted}, found {}", self.kind));
        Err(match wanted.example() {
            Some(example) => mistake.help(format!("write something like {example}")),
            None => mistake,
        })
    }

    /// Fails unless the expression is a number, in any unit.
    pub(super) fn number(self) -> Result<Self, Mistake> {
        match self.kind {
            Type::Number(_) => Ok(self),
            kind => Err(Mistake::new(self.span, format!("expected a number, found {kind}"))
                .help("`if(condition, 0, 1)` makes a number of a condition")),
        }
    }

    fn parts(self) -> (Node, Type) {
        (self.node, self.kind)
    }

    fn join(self, op: Op, right: Self) -> Result<Self, Mistake> {
        let span = (self.span.start..right.span.end).into();
        let is_equality = matches!(op, Op::Equal | Op::Unequal);
        if let (Node::Text(one), Node::Text(other), true) = (&self.node, &right.node, is_equality) {
            let same = match (one, other) {
                (Text::Literal(_), Text::Literal(_)) => Node::Constant((one == other).into()),
                _ => Node::Same(one.clone(), other.clone()),
            };
            let node = if op == Op::Equal { same } else { same.negated() };
            return Ok(Self { node, kind: Type::Truth, span });
        }
        if op == Op::Divide && matches!(right.node, Node::Constant(0.0)) {
            return Err(Mistake::new(right.span, "this divides by zero"));
        }
        let (left, right) = match op {
            Op::And | Op::Or => {
                let node = self.require(Type::Truth)?.then(op, right.require(Type::Truth)?);
                return Ok(Self { node, kind: Type::Truth, span });
            }
            Op::Equal | Op::Unequal => (self, right),
            _ => (self.number()?, right.number()?),
        };
        let kind = match (op, left.kind, right.kind) {
            (Op::Multiply, Type::Number(a), Type::Number(b)) => Type::Number(a.times(b, 1)),
            (Op::Divide, Type::Number(a), Type::Number(b)) => Type::Number(a.times(b, -1)),
            (_, a, b) if a != b => {
                let message = format!("`{}` can't mix {a} with {b}", op.symbol());
                return Err(Mistake::new(span, message).help("give both sides the same unit"));
            }
            _ if Op::COMPARISONS.contains(&op) => Type::Truth,
            (_, kind, _) => kind,
        };
        Ok(Self { node: left.node.then(op, right.node), kind, span })
    }
}

fn function(name: &Name, arguments: &[Expr], span: Span) -> Result<(Node, Type), Mistake> {
    let usage = |usage| Err(Mistake::new(span, format!("`{}` is written `{usage}`", name.text)));
    match (name.text.as_str(), arguments) {
        ("min" | "max", [first, rest @ ..]) if !rest.is_empty() => {
            let op = if name.text == "min" { Op::Min } else { Op::Max };
            let join = |left: Typed, right| left.join(op, Typed::of(right)?);
            Ok(rest.iter().try_fold(Typed::of(first)?, join)?.parts())
        }
        ("if", [condition, yes, no]) => {
            let condition = Typed::of(condition)?.require(Type::Truth)?;
            let (yes, kind) = Typed::of(yes)?.number()?.parts();
            let no = Typed::of(no)?.require(kind)?;
            Ok((Node::If(Box::new([condition, yes, no])), kind))
        }
        ("label", [Expr { kind: Kind::Text(label), .. }]) => {
            Ok((Node::Text(Text::Attribute(Attribute::Label(label.clone()))), Type::Text))
        }
        ("min", _) => usage("min(a, b, ...)"),
        ("max", _) => usage("max(a, b, ...)"),
        ("if", _) => usage("if(condition, a, b)"),
        ("label", _) => usage("label(\"name\")"),
        _ => Err(variables::unknown("function", name, ["min", "max", "if", "label"])),
    }
}
