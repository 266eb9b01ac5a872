//! Finds the tenants, variants, conversations and labels that a policy's text names.

use std::collections::BTreeSet;

use laneway_core::Attribute;

use super::Script;
use super::node::{Node, Text};
use super::syntax::Kind;
use super::typing::Typed;

impl Script {
    /// Every request attribute that the script compares with quoted text, paired with that text:
    /// `tenant == "acme"` gives the tenant and `acme`. A workload in which no request has such a
    /// value leaves part of the policy untested.
    pub fn mentions(&self) -> BTreeSet<(Attribute, String)> {
        let mut found = BTreeSet::new();
        self.each_expr(&mut |expr| {
            let Kind::Chain(first, rest) = &expr.kind else { return };
            // Only `==` and `!=` accept text, so there is no need to check the operator. Any later
            // operator in the chain compares booleans.
            let sides = [&**first, &rest[0].1].map(|side| Typed::of(side).map(|it| it.node));
            if let [Ok(Node::Text(one)), Ok(Node::Text(other))] = sides
                && let (Text::Attribute(attribute), Text::Literal(text))
                | (Text::Literal(text), Text::Attribute(attribute)) = (one, other)
            {
                found.insert((attribute, text));
            }
        });
        found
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
