//! The types of a tool's parameters, for a format that writes strings without quotes. There, only
//! the schema can say whether `42` is a number or a string.

use std::collections::HashMap;

use serde_json::Value;

/// How many schemas are looked at to find one parameter's types. References can form a cycle.
const MOST_SCHEMAS: usize = 64;

/// Keywords that assert nothing about a value.
pub(super) const ANNOTATIONS: &[&str] = &[
    "$comment",
    "$schema",
    "default",
    "deprecated",
    "description",
    "examples",
    "readOnly",
    "title",
    "writeOnly",
];

/// What is known of each of a tool's parameters, by name.
#[derive(Default)]
pub(crate) struct Parameters(HashMap<String, Parameter>);

/// What a parameter's schema allows.
#[derive(Clone, Copy, Default)]
pub(super) struct Parameter {
    /// Whether it is any string, or one from a list. A constrained call writes such a value without
    /// quotes, and any other as JSON, since a grammar can check its other keywords only there.
    pub is_plain_string: bool,
    /// Whether it is always a string or null.
    is_text: bool,
    is_nullable: bool,
}

impl Parameters {
    /// The properties of the object that `schema` describes.
    pub(super) fn of(schema: &Value) -> Self {
        let properties = schema["properties"].as_object().into_iter().flatten();
        Self(properties.map(|(name, it)| (name.clone(), Parameter::of(it, schema))).collect())
    }

    pub(super) fn get(&self, name: &str) -> Parameter {
        self.0.get(name).copied().unwrap_or_default()
    }
}

impl Parameter {
    pub fn of(schema: &Value, root: &Value) -> Self {
        let types = types_of(schema, root);
        let is_text =
            types.contains(&"string") && types.iter().all(|it| ["string", "null"].contains(it));
        let is_known =
            |key: &String| ["type", "enum"].contains(&&**key) || ANNOTATIONS.contains(&&**key);
        let is_plain = schema.as_object().is_some_and(|keywords| keywords.keys().all(is_known));
        let is_nullable = types.contains(&"null");
        Self { is_plain_string: is_plain && is_text && !is_nullable, is_text, is_nullable }
    }

    /// The value that an unconstrained model means by `text`. Templates write the values of earlier
    /// calls as Python does, so models copy `True` and `None`.
    pub fn value(self, text: String) -> Value {
        let json = match text.trim() {
            "True" => Some(Value::Bool(true)),
            "False" => Some(Value::Bool(false)),
            "None" => Some(Value::Null),
            json => serde_json::from_str(json).ok(),
        };
        let is_meant = |json: &Value| !self.is_text || self.is_nullable && json.is_null();
        json.filter(is_meant).unwrap_or(Value::String(text))
    }
}

/// The JSON types that `schema` names, itself or through its alternatives and references.
fn types_of<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a str> {
    let list = |value: &'a Value| value.as_array().into_iter().flatten();
    let type_of = |value: &Value| match value {
        Value::String(_) => "string",
        Value::Null => "null",
        _ => "other",
    };
    let (mut left, mut types) = (vec![schema], Vec::new());
    for _ in 0..MOST_SCHEMAS {
        let Some(schema) = left.pop() else { break };
        types.extend(list(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str));
        types.extend(
            list(&schema["enum"]).chain(schema.get("const")).take(MOST_SCHEMAS).map(type_of),
        );
        let alternatives = ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|it| list(&schema[it]));
        left.extend(alternatives.take(MOST_SCHEMAS));
        left.extend(schema["$ref"].as_str().and_then(|it| root.pointer(it.strip_prefix('#')?)));
    }
    types
}
