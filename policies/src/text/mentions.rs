//! Finds the tenants, variants, conversations and labels that a policy's text names.

use std::collections::BTreeSet;

use laneway_core::Attribute;

use super::Script;
use super::syntax::{Expr, Kind};

impl Script {
    /// Every request attribute that the script compares with quoted text, paired with that text:
    /// `tenant == "acme"` gives the tenant and `acme`. A workload in which no request has such a
    /// value leaves part of the policy untested.
    pub fn mentions(&self) -> BTreeSet<(Attribute, String)> {
        let mut found = BTreeSet::new();
        self.each_expr(&mut |expr| {
            let Kind::Chain(first, rest) = &expr.kind else { return };
            for (_, other) in rest {
                // Only `==` and `!=` accept text, so there is no need to check the operator.
                found.extend(attribute(first).zip(text(other)));
                found.extend(attribute(other).zip(text(first)));
            }
        });
        found
    }
}

/// The request attribute that `expr` names, if the expression is just that attribute.
pub(super) fn attribute(expr: &Expr) -> Option<Attribute> {
    match bare(expr) {
        Kind::Variable(name) if name.text == "tenant" => Some(Attribute::Tenant),
        Kind::Variable(name) if name.text == "variant" => Some(Attribute::Variant),
        Kind::Variable(name) if name.text == "conversation" => Some(Attribute::Conversation),
        Kind::Function(name, arguments) if name.text == "label" => {
            Some(Attribute::Label(text(arguments.first()?)?))
        }
        _ => None,
    }
}

pub(super) fn text(expr: &Expr) -> Option<String> {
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
