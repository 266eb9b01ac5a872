//! Writing a script back as text.

use std::fmt::{Display, Formatter, Result};

use itertools::Itertools;

use super::Script;
use super::syntax::{Call, Clause, Expr, Kind, Line};
use super::unit;

impl Display for Script {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        self.lines.iter().try_for_each(|line| match line {
            Line::Clause(clause) => writeln!(f, "{clause}"),
            Line::Expect { measure, bound, condition } => {
                let when = condition.iter().map(|condition| format!(" when {condition}"));
                writeln!(f, "expect {} <= {bound}{}", measure.text, when.format(""))
            }
        })
    }
}

impl Display for Clause {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Rule(call) => call.fmt(f),
            Self::And(clauses) => clauses.iter().format(" and ").fmt(f),
            Self::OrElse(clauses) => clauses.iter().format(" or_else ").fmt(f),
            Self::When(clause, condition) => write!(f, "{clause} when {condition}"),
            Self::Block(clauses) => {
                let inner = clauses.iter().join("\n");
                let indented = inner.lines().map(|line| format!("    {line}\n"));
                write!(f, "{{\n{}}}", indented.format(""))
            }
        }
    }
}

impl Display for Call {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        f.write_str(&self.name.text)?;
        if self.arguments.is_empty() {
            return Ok(());
        }
        let arguments = self.arguments.iter().map(|(name, value)| match name {
            Some(name) => format!("{}: {value}", name.text),
            None => value.to_string(),
        });
        write!(f, "({})", arguments.format(", "))
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match &self.kind {
            Kind::Number(digits, None) => write!(f, "{digits}"),
            Kind::Number(digits, Some(unit)) => {
                let space = if unit::is_symbol(&unit.text) { "" } else { " " };
                write!(f, "{digits}{space}{}", unit.text)
            }
            Kind::Text(text) => write!(f, "\"{text}\""),
            Kind::Variable(name) => f.write_str(&name.text),
            Kind::Function(name, arguments) => {
                write!(f, "{}({})", name.text, arguments.iter().format(", "))
            }
            Kind::Brackets(inner) => write!(f, "({inner})"),
            Kind::Not(inner) => write!(f, "not {inner}"),
            Kind::Minus(inner) => write!(f, "-{inner}"),
            Kind::Chain(first, rest) => {
                first.fmt(f)?;
                rest.iter().try_for_each(|(op, operand)| write!(f, " {} {operand}", op.symbol()))
            }
        }
    }
}
