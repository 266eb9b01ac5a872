//! Translates a JSON schema to a Lark grammar, all of whose texts are valid under the schema.
//!
//! llguidance has a translator of its own, which we use only for single strings and multiples. It
//! can't say where in a schema a fault is, refuses the tagged unions that pydantic writes, and
//! allows numbers that serde_json can't read into their type, such as `-0` and `1e999`.
//!
//! The stages are:
//! 1. [`read`] makes a [`node`] of each subschema, and [`keywords`] checks what it asserts.
//! 2. [`case`] turns the nodes that apply to one value into cases, one for each way of choosing
//!    among their `anyOf`s and `oneOf`s. [`overlap`] proves that no value fits two sides of a `oneOf`.
//! 3. [`rules`] gives each case its productions, with the help of [`number`], [`string`] and
//!    [`object`].
//! 4. [`write`] drops the productions that no value fits, and writes the rest as Lark.
//!
//! No stage recurses to a depth that the schema chooses, and all draw on one allowance of steps.

mod case;
mod formats;
mod keywords;
mod node;
mod number;
mod object;
mod overlap;
mod pattern;
mod read;
mod rules;
mod string;
mod write;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::Value;

use super::refusal;
use crate::TextError;
use crate::chat::{nested, texts_in};
use node::Nodes;

/// The schema of the JSON that deserialises into a `T`.
pub(crate) fn of<T: JsonSchema>() -> Value {
    // No grammar can rule out repeated items, and serde's sets take them.
    let allow_repeats = RecursiveTransform(|schema: &mut Schema| {
        schema.as_object_mut().map(|keywords| keywords.shift_remove("uniqueItems"));
    });
    let settings = SchemaSettings::default().with_transform(allow_repeats);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// About how many bytes `schema` takes as JSON. It doesn't recurse, so any depth is safe.
pub(crate) fn size(schema: &Value) -> usize {
    4 * nested(schema).count() + texts_in(schema).map(str::len).sum::<usize>()
}

/// Checks `schema`, whose place in a request is `path`, and returns its grammar. `steps` counts the
/// work on all the schemas of the request.
pub(super) fn to_lark(schema: &Value, path: &str, steps: &mut usize) -> Result<String, TextError> {
    let mut nodes = Nodes::default();
    nodes.steps.set(*steps);
    let lark = read::read(schema, &mut nodes)
        .and_then(|root| write::lark(&nodes, &rules::of(&nodes, root)?));
    *steps = nodes.steps.get();
    lark.map_err(|fault| refusal(&nodes.path(path, &fault), fault.cause))
}
