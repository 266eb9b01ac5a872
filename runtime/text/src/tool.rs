//! The tools that a model may call, and its calls of them.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::TextError;
use crate::formats::is_in_name;

/// The most bytes in a tool's name.
const LONGEST_NAME: usize = 128;

/// A function that the model may ask you to call.
#[derive(Clone, Debug, PartialEq, Eq, derive_setters::Setters)]
#[setters(generate = false)]
#[non_exhaustive]
#[must_use]
pub struct Tool {
    /// What the model calls the tool: up to 128 ASCII letters, digits and `_-.:/`.
    pub name: String,
    /// Tells the model what the tool does, and when to use it.
    #[setters(generate, strip_option, into)]
    pub description: Option<String>,
    /// The JSON schema of a call's arguments, which are an object.
    pub parameters: Value,
    /// Whether calls are constrained to `parameters`. A schema that can't be enforced is then
    /// refused.
    #[setters(generate)]
    pub strict: bool,
    /// What errors call `parameters`, such as their path in a request's body. They call the name by
    /// the same path, with `name` after its last dot.
    #[setters(generate, strip_option, into, rename = "at")]
    path: Option<String>,
    /// Whether a schema that can't be enforced is let pass, although the tool is strict.
    is_lenient: bool,
}

impl Tool {
    /// A tool that is not strict, whose arguments have the JSON schema `parameters`.
    pub fn new(name: impl Into<String>, parameters: Value) -> Self {
        let (name, description, path) = (name.into(), None, None);
        Self { name, description, parameters, strict: false, path, is_lenient: false }
    }

    /// A strict tool whose arguments are a `T`, which is a struct with named fields. The doc
    /// comments of `T` and its fields describe the tool to the model.
    pub fn of<T: JsonSchema>(name: impl Into<String>) -> Self {
        let mut parameters = crate::grammar::schema::of::<T>();
        let mut take = |key| parameters.as_object_mut()?.shift_remove(key);
        let [_, _, description] = ["$schema", "title", "description"].map(&mut take);
        let description = description.and_then(|text| text.as_str().map(str::to_owned));
        Self { description, ..Self::new(name, parameters).strict(true) }
    }

    /// Makes the tool strict, but if its schema can't be enforced, the arguments may be any object.
    pub fn strict_if_possible(self) -> Self {
        Self { strict: true, is_lenient: true, ..self }
    }

    /// Whether the chat is refused if the schema can't be enforced.
    pub(crate) fn insists(&self) -> bool {
        self.strict && !self.is_lenient
    }

    /// What errors call the schema, for the tool at `index` in its chat.
    pub(crate) fn path(&self, index: usize) -> String {
        self.path.clone().unwrap_or_else(|| format!("tools[{index}].parameters"))
    }

    /// What errors call the name, which is beside the schema.
    pub(crate) fn path_of_name(&self, index: usize) -> String {
        match self.path(index).rsplit_once('.') {
            Some((tool, _)) => format!("{tool}.name"),
            None => format!("tools[{index}].name"),
        }
    }

    /// Fails if the schema's `type` says that the arguments are not an object.
    pub(crate) fn check_type(&self, index: usize) -> Result<(), TextError> {
        match self.parameters.get("type").is_none_or(|kind| kind == "object") {
            true => Ok(()),
            false => Err(TextError::Grammar {
                path: self.path(index) + ".type",
                cause: "it must be object".into(),
            }),
        }
    }

    /// What is wrong with the name, if anything. Tool formats write a name without quoting it, so
    /// it may hold none of their punctuation.
    pub(crate) fn fault_in_name(&self) -> Option<String> {
        let fits =
            (1..=LONGEST_NAME).contains(&self.name.len()) && self.name.chars().all(is_in_name);
        (!fits).then(|| format!("must be 1 to {LONGEST_NAME} ASCII letters, digits or `_-.:/`"))
    }
}

/// Whether a reply may or must call a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model chooses between calls and text.
    #[default]
    Auto,
    /// The reply calls no tool. The tools stay in the prompt, so the prefix cache still hits.
    None,
    /// The reply is one or more calls.
    Required,
    /// The reply is one call of this tool.
    Named(String),
}

/// A model's request that you call a [`Tool`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// Ties the call to its [result](crate::Message::tool_result).
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The arguments, as the text of a JSON object. It is incomplete only if the answer was cut off
    /// by its length.
    pub arguments: String,
}

impl ToolCall {
    /// A call from an earlier turn.
    pub fn new(
        id: impl Into<String>,
        name: impl Into<String>,
        arguments: impl Into<String>,
    ) -> Self {
        Self { id: id.into(), name: name.into(), arguments: arguments.into() }
    }

    /// Reads the arguments as a `T`.
    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.arguments)
    }
}

/// What one token adds to a [`ToolCall`]. A call is complete before the next one begins.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallDelta {
    /// The call's number in the answer, from 0.
    pub index: usize,
    /// The call's id, in its first delta only.
    pub id: Option<String>,
    /// The tool's name, in the call's first delta only.
    pub name: Option<String>,
    /// More of the arguments' text.
    pub arguments: String,
}
