//! The types of a tool's parameters, for a format that writes strings without quotes. There, only
//! the schema can say whether `42` is a number or a string.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::Tool;

/// How many schemas are looked at to find one parameter's types. References can form a cycle.
const MOST_SCHEMAS: usize = 64;
/// The largest `minLength` or `maxLength` of a [`PlainString`]. Each character that is counted adds
/// states to the grammar's automaton, and more of them here than in JSON.
const LONGEST_PLAIN: u64 = 4096;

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
    /// Whether it is a [`PlainString`].
    pub is_plain: bool,
    /// Whether it is always a string or null.
    is_text: bool,
    pub is_nullable: bool,
    /// Whether a constrained call is sure to follow the schema.
    is_enforced: bool,
}

/// A string whose schema can be enforced without JSON's quotes: it limits only the length, or lists
/// the values. A constrained call writes such a string as it is, and any other value as JSON.
pub(super) struct PlainString<'a> {
    pub choices: Option<Vec<&'a str>>,
    /// The fewest and the most characters.
    pub length: (u64, Option<u64>),
    pub is_nullable: bool,
}

impl<'a> PlainString<'a> {
    /// Reads the forms in which pydantic, zod and schemars write a string or an optional one.
    pub fn of(mut schema: &'a Value, root: &'a Value) -> Option<Self> {
        let mut is_optional = false;
        if let Some([string, null]) = schema["anyOf"].as_array().map(Vec::as_slice)
            && has_only(schema, &["anyOf"])
            && *null == json!({"type": "null"})
        {
            (schema, is_optional) = (string, true);
        }
        if let Some(target) = target(schema, root).filter(|_| has_only(schema, &["$ref"])) {
            schema = target;
        }
        let (kind, listed) = (schema.get("type"), schema["enum"].as_array());
        let has_type = |name| kind.is_none_or(|it| it == name || list(it).any(|it| it == name));
        let limit = |keyword| match schema.get(keyword) {
            Some(limit) => limit.as_u64().filter(|&it| it <= LONGEST_PLAIN).map(Some),
            None => Some(None),
        };
        let length = (limit("minLength")?.unwrap_or(0), limit("maxLength")?);
        let keywords = if listed.is_some() {
            &["type", "enum"][..]
        } else {
            &["type", "minLength", "maxLength"]
        };
        let is_plain = has_only(schema, keywords)
            && has_type("string")
            && is_text(&types_of(schema, root))
            && length.1.is_none_or(|most| length.0 <= most);
        is_plain.then(|| Self {
            choices: listed.map(|it| it.iter().filter_map(Value::as_str).collect()),
            length,
            is_nullable: is_optional
                || has_type("null") && listed.is_none_or(|it| it.contains(&Value::Null)),
        })
    }
}

impl Parameters {
    /// The parameters of `tool`.
    pub(super) fn of(tool: &Tool) -> Self {
        let root = &tool.parameters;
        let parameter = |schema| {
            let (types, plain) = (types_of(schema, root), PlainString::of(schema, root));
            Parameter {
                is_plain: plain.is_some(),
                is_text: is_text(&types),
                is_nullable: plain.map_or(types.contains(&"null"), |it| it.is_nullable),
                is_enforced: tool.insists(),
            }
        };
        let properties = root["properties"].as_object().into_iter().flatten();
        Self(properties.map(|(name, schema)| (name.clone(), parameter(schema))).collect())
    }

    pub(super) fn get(&self, name: &str) -> Parameter {
        self.0.get(name).copied().unwrap_or_default()
    }
}

impl Parameter {
    /// Whether `text` is JSON that a constrained call has written for this parameter. Where the
    /// schema may not have been enforced, `42` is still taken for a string if the schema wants one.
    pub fn is_json(self, text: &str) -> bool {
        let fits = |json: Value| self.is_enforced || !self.is_text || json.is_string();
        !self.is_plain && serde_json::from_str(text).is_ok_and(fits)
    }

    /// The value that a model means by `text`, where no grammar has made it write JSON. Templates
    /// write the values of earlier calls as Python does, so models copy `True` and `None`.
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
        left.extend(target(schema, root));
    }
    types
}

/// Whether a value of these types is always a string or null.
fn is_text(types: &[&str]) -> bool {
    types.contains(&"string") && types.iter().all(|it| ["string", "null"].contains(it))
}

/// Whether `schema` asserts nothing except through these keywords.
fn has_only(schema: &Value, keywords: &[&str]) -> bool {
    let is_known = |key: &String| keywords.contains(&&**key) || ANNOTATIONS.contains(&&**key);
    schema.as_object().is_some_and(|members| members.keys().all(is_known))
}

/// The part of `root` that the `$ref` of `schema` names.
fn target<'a>(schema: &Value, root: &'a Value) -> Option<&'a Value> {
    root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
