//! The tenants, variants and labels that a policy's text singles out.

use std::collections::BTreeSet;
use std::fmt;

use laneway_core::Request;

use super::Script;
use super::syntax::{Clause, Expr, Kind, Line};

/// A text that a request may carry, and a policy may read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Attribute {
    /// `tenant`
    Tenant,
    /// `variant`
    Variant,
    /// `label("name")`
    Label(String),
}

impl Attribute {
    /// Gives `request` this attribute.
    pub fn set(&self, request: &mut Request, value: &str) {
        match self {
            Self::Tenant => request.tenant = Some(value.into()),
            Self::Variant => request.variant = Some(value.into()),
            Self::Label(name) => drop(request.labels.insert(name.as_str().into(), value.into())),
        }
    }

    fn read_by(expr: &Expr) -> Option<Self> {
        match bare(expr) {
            Kind::Variable(name) if name.text == "tenant" => Some(Self::Tenant),
            Kind::Variable(name) if name.text == "variant" => Some(Self::Variant),
            Kind::Function(name, arguments) if name.text == "label" => {
                Some(Self::Label(text(arguments.first()?)?))
            }
            _ => None,
        }
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tenant => f.write_str("tenant"),
            Self::Variant => f.write_str("variant"),
            Self::Label(name) => write!(f, "label(\"{name}\")"),
        }
    }
}

impl Script {
    /// Each attribute that it compares with a text, and that text. A workload in which no request
    /// has them leaves part of the policy untried.
    pub fn mentions(&self) -> BTreeSet<(Attribute, String)> {
        let mut found = Mentions::default();
        for line in &self.lines {
            match line {
                Line::Clause(clause) => found.in_clause(clause),
                Line::Expect(expect) => expect.condition.iter().for_each(|it| found.in_expr(it)),
            }
        }
        found.0
    }
}

#[derive(Default)]
struct Mentions(BTreeSet<(Attribute, String)>);

impl Mentions {
    fn in_clause(&mut self, clause: &Clause) {
        match clause {
            Clause::Rule(call) => call.arguments.iter().for_each(|(_, value)| self.in_expr(value)),
            Clause::Block(clauses) | Clause::And(clauses) | Clause::OrElse(clauses) => {
                clauses.iter().for_each(|clause| self.in_clause(clause));
            }
            Clause::When(clause, condition) => {
                self.in_clause(clause);
                self.in_expr(condition);
            }
        }
    }

    fn in_expr(&mut self, expr: &Expr) {
        match &expr.kind {
            Kind::Number(..) | Kind::Text(_) | Kind::Variable(_) => {}
            Kind::Function(_, arguments) => arguments.iter().for_each(|it| self.in_expr(it)),
            Kind::Brackets(inner) | Kind::Not(inner) | Kind::Minus(inner) => self.in_expr(inner),
            Kind::Chain(first, rest) => {
                self.in_expr(first);
                for (_, other) in rest {
                    self.in_expr(other);
                    // Only a comparison takes texts, so the operator needs no look.
                    self.0.extend(Attribute::read_by(first).zip(text(other)));
                    self.0.extend(Attribute::read_by(other).zip(text(first)));
                }
            }
        }
    }
}

fn text(expr: &Expr) -> Option<String> {
    if let Kind::Text(text) = bare(expr) { Some(text.clone()) } else { None }
}

fn bare(expr: &Expr) -> &Kind {
    if let Kind::Brackets(inner) = &expr.kind { bare(inner) } else { &expr.kind }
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
