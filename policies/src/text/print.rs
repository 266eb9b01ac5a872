//! Writing a script back as text.

use std::fmt::{Display, Formatter, Result};

use itertools::Itertools;

use super::Script;
use super::syntax::{Call, Clause, Expect, Expr, Kind, Line};
use super::unit;

const INDENT: &str = "    ";

impl Display for Script {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        self.lines.iter().try_for_each(|line| match line {
            Line::Clause(clause) => writeln!(f, "{}", Indented(clause, 0)),
            Line::Expect(expect) => writeln!(f, "expect {expect}"),
        })
    }
}

impl Display for Expect {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{} <= {}", self.measure.text, self.bound)?;
        self.condition.iter().try_for_each(|condition| write!(f, " when {condition}"))
    }
}

/// A clause to print, and how many blocks deep it is nested.
struct Indented<'a>(&'a Clause, usize);

impl Display for Indented<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let Self(clause, depth) = *self;
        let level = |clause| Indented(clause, depth);
        match clause {
            Clause::Rule(call) => call.fmt(f),
            Clause::And(clauses) => clauses.iter().map(level).format(" and ").fmt(f),
            Clause::OrElse(clauses) => clauses.iter().map(level).format(" or_else ").fmt(f),
            Clause::When(clause, condition) => write!(f, "{} when {condition}", level(clause)),
            Clause::Block(clauses) => {
                writeln!(f, "{{")?;
                for clause in clauses {
                    writeln!(f, "{}{}", INDENT.repeat(depth + 1), Indented(clause, depth + 1))?;
                }
                write!(f, "{}}}", INDENT.repeat(depth))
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
