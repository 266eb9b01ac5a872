//! Translates a JSON schema to Lark.

use llguidance::api::GrammarWithLexer;
use serde_json::{Value, json};

use super::{checks, refusal};
use crate::TextError;

/// About how many bytes `schema` takes as JSON. It doesn't recurse, so any depth is safe.
pub(crate) fn size(schema: &Value) -> usize {
    let (mut size, mut pending) = (0, vec![schema]);
    while let Some(value) = pending.pop() {
        size += 4;
        match value {
            Value::String(text) => size += text.len(),
            Value::Array(items) => pending.extend(items),
            Value::Object(members) => {
                size += members.keys().map(String::len).sum::<usize>();
                pending.extend(members.values());
            }
            _ => {}
        }
    }
    size
}

/// Checks `schema`, whose place in a request is `path`, and returns its grammar.
pub(super) fn to_lark(schema: &Value, path: &str) -> Result<String, TextError> {
    let mut schema = if schema.is_object() { schema.clone() } else { json!({"allOf": [schema]}) };
    schema["x-guidance"] =
        json!({"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": false});
    let lark = format!("start: %json {schema}");
    let check = || checks::terminals(GrammarWithLexer::from_lark(lark.clone())).map(drop);
    checks::with_stack(lark.len(), check).map_err(|cause| refusal(path, cause))?;
    Ok(lark)
}
