//! A schema such as a service asks a model to fill in, and seeded documents that follow it.

use laneway_core::SplitMix;
use serde_json::{Value, json};

const WORDS: &str = "the parcel arrived three days late and its box was crushed on one side so the \
    customer would like a replacement for both ceramic mugs before their office reopens next week \
    although an invoice has already been charged twice to a corporate card in Zürich";

/// A support ticket: free and bounded text, enums, a pattern, formats, ranges, a union and an
/// array.
pub fn schema() -> Value {
    let object = |properties: Value| {
        let names: Vec<_> = properties.as_object().into_iter().flat_map(|it| it.keys()).collect();
        json!({"type": "object", "required": names, "properties": properties, "additionalProperties": false})
    };
    let item = object(json!({
        "sku": {"type": "string", "pattern": "^[A-Z]{3}-[0-9]{4}$"},
        "quantity": {"type": "integer", "minimum": 1, "maximum": 99},
        "price": {"type": "number"},
        "note": {"type": ["string", "null"]},
    }));
    object(json!({
        "title": {"type": "string", "maxLength": 120},
        "priority": {"enum": ["low", "normal", "high", "urgent"]},
        "customer": object(json!({
            "name": {"type": "string"},
            "email": {"type": "string", "format": "email"},
        })),
        "opened": {"type": "string", "format": "date"},
        "summary": {"type": "string"},
        "items": {"type": "array", "items": item, "minItems": 1},
        "refund": {"type": "boolean"},
    }))
}

/// A ticket with three items, spaced as a constrained answer is.
pub fn ticket(seed: u64) -> String {
    let mut rng = SplitMix(seed);
    let mut below = move |bound: usize| rng.bits() as usize % bound;
    let words: Vec<_> = WORDS.split_whitespace().collect();
    let [title, name, summary, note] = [3..12, 2..3, 8..25, 2..6].map(|lengths| {
        let count = lengths.start + below(lengths.len());
        Vec::from_iter((0..count).map(|_| words[below(words.len())])).join(" ")
    });
    let items = [format!("\"{note}\""), "null".into(), "null".into()].map(|note| {
        let (sku, quantity, price) = (1000 + below(9000), 1 + below(99), below(500));
        format!(
            r#"{{"sku": "MUG-{sku}", "quantity": {quantity}, "price": {price}.5, "note": {note}}}"#
        )
    });
    let (priority, day) = (["low", "normal", "high", "urgent"][below(4)], 10 + below(18));
    let customer = format!(r#"{{"name": "{name}", "email": "buyer{}@example.com"}}"#, below(999));
    let head = format!(r#""title": "{title}", "priority": "{priority}", "customer": {customer}"#);
    let body = format!(r#""opened": "2026-03-{day}", "summary": "{summary}""#);
    format!(r#"{{{head}, {body}, "items": [{}], "refund": true}}"#, items.join(", "))
}
