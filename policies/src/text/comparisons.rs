//! Finds the comparisons that a script makes, from which test workloads are generated.

use std::collections::BTreeSet;

use laneway_core::Attribute;

use super::Script;
use super::node::{Node, Text};
use super::syntax::{Clause, Expr, Kind, Line, Op};
use super::typing::Typed;

/// A comparison's left side, operator and right side.
pub(super) type Comparison<'a> = (&'a Expr, Op, &'a Expr);

impl Script {
    /// Every comparison in the script, including those that `min` and `max` imply.
    pub(super) fn comparisons(&self) -> Vec<Comparison<'_>> {
        let mut found = Vec::new();
        for line in &self.lines {
            match line {
                Line::Clause(clause) => in_clause(clause, &mut found),
                Line::Expect { condition: Some(condition), .. } => in_expr(condition, &mut found),
                Line::Expect { .. } => {}
            }
        }
        found
    }

    /// Every request attribute that the script compares with quoted text, paired with that text:
    /// `tenant == "acme"` gives the tenant and `acme`. A workload in which no request has such a
    /// value leaves part of the policy untested.
    pub fn mentions(&self) -> BTreeSet<(Attribute, String)> {
        let text = |side| match Typed::of(side).ok()?.node {
            Node::Text(text) => Some(text),
            _ => None,
        };
        let mention = |(left, _, right)| match (text(left)?, text(right)?) {
            (Text::Attribute(attribute), Text::Literal(text))
            | (Text::Literal(text), Text::Attribute(attribute)) => Some((attribute, text)),
            _ => None,
        };
        self.comparisons().into_iter().filter_map(mention).collect()
    }
}

fn in_clause<'a>(clause: &'a Clause, found: &mut Vec<Comparison<'a>>) {
    match clause {
        Clause::Rule(call) => call.arguments.iter().for_each(|(_, value)| in_expr(value, found)),
        Clause::Block(clauses) | Clause::And(clauses) | Clause::OrElse(clauses) => {
            clauses.iter().for_each(|clause| in_clause(clause, found));
        }
        Clause::When(clause, condition) => {
            in_clause(clause, found);
            in_expr(condition, found);
        }
    }
}

fn in_expr<'a>(expr: &'a Expr, found: &mut Vec<Comparison<'a>>) {
    match &expr.kind {
        Kind::Number(..) | Kind::Text(_) | Kind::Variable(_) => {}
        Kind::Brackets(inner) | Kind::Not(inner) | Kind::Minus(inner) => in_expr(inner, found),
        Kind::Function(name, arguments) => {
            if matches!(&name.text[..], "min" | "max") {
                found.extend(arguments.windows(2).map(|pair| (&pair[0], Op::Greater, &pair[1])));
            }
            arguments.iter().for_each(|argument| in_expr(argument, found));
        }
        Kind::Chain(left, rest) => {
            // Only the first operator matters. In `a < b == c` the later ones compare booleans,
            // which a workload can't set directly.
            let first = rest.first().filter(|(op, _)| Op::COMPARISONS.contains(op));
            found.extend(first.map(|(op, right)| (&**left, *op, right)));
            in_expr(left, found);
            rest.iter().for_each(|(_, part)| in_expr(part, found));
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{Script, Source};

    #[test]
    fn a_comparison_is_found_wherever_it_stands() {
        let text = r#"
            fair_share(weight: 1 + if(tenant == "acme" or "zeta" == (tenant), 3, 1))
            { tenant_limit(2) when not label("plan") != "pro" } or_else batch_by("kind")
            expect first_token <= 1s when variant == "lora" and tenant == conversation"#;
        let mentions = Script::parse(&Source::new("mine", text)).unwrap().mentions();
        let mentions: Vec<_> = mentions.iter().map(|(it, text)| format!("{it} {text}")).collect();
        assert_eq!(mentions, ["tenant acme", "tenant zeta", "variant lora", "label(\"plan\") pro"]);
    }
}
