//! Constrained output: grammars that an answer must match.
//!
//! Every kind of [`Grammar`] is translated to Lark, the grammar language of llguidance. [`Lark`]
//! joins such grammars and compiles them for a tokenizer's [`Vocabulary`]. The result is a
//! [`Matcher`], which tells the sampler at each step which tokens may come next.

mod checks;
mod constrain;
mod lark;
mod matcher;
mod memory;
pub(crate) mod schema;
mod vocabulary;

use std::sync::Arc;

use laneway_core::Bytes;
use schemars::JsonSchema;
use serde_json::{Value, json};

use crate::TextError;
pub(crate) use lark::Lark;
pub(crate) use matcher::Matcher;
pub(crate) use schema::size as schema_size;
pub(crate) use vocabulary::Vocabulary;

/// The form that an answer must have. Making one is cheap: it is checked and compiled when a
/// request is built with it.
///
/// ```
/// use laneway_text::Grammar;
///
/// #[derive(schemars::JsonSchema)]
/// struct Person {
///     name: String,
///     age: u8,
/// }
///
/// let person = Grammar::of::<Person>();
/// let verdict = Grammar::choice(["yes", "no"]);
/// let year = Grammar::regex(r"(19|20)\d\d");
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Grammar {
    source: Arc<Source>,
    /// What errors call this grammar.
    path: String,
}

#[derive(Debug, PartialEq)]
enum Source {
    Schema(Value),
    Regex(String),
    Choice(Vec<String>),
    Lark(String),
}

impl Grammar {
    /// The most bytes in a schema or in a list of choices.
    pub const MOST_BYTES: usize = 1 << 20;
    /// The most bytes in a regular expression or in a Lark grammar.
    pub const MOST_SOURCE_BYTES: usize = 64 << 10;

    fn new(source: Source) -> Self {
        Self { source: Arc::new(source), path: String::new() }
    }

    /// Any JSON object.
    pub fn json() -> Self {
        Self::json_schema(json!({"type": "object"}))
    }

    /// JSON that is valid under `schema`. A schema that asserts something that can't be enforced is
    /// refused, and a `$ref` to another document is never fetched.
    pub fn json_schema(schema: Value) -> Self {
        Self::new(Source::Schema(schema))
    }

    /// JSON that deserialises into a `T`.
    pub fn of<T: JsonSchema>() -> Self {
        Self::json_schema(schema::of::<T>())
    }

    /// A text that matches `pattern` from start to end. The syntax is that of the `regex` crate,
    /// but `\d` matches only ASCII digits.
    pub fn regex(pattern: impl Into<String>) -> Self {
        Self::new(Source::Regex(pattern.into()))
    }

    /// Exactly one of these texts.
    pub fn choice(choices: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new(Source::Choice(choices.into_iter().map(Into::into).collect()))
    }

    /// A text that matches the rule `start` of a context-free grammar, written in llguidance's
    /// dialect of Lark.
    pub fn lark(grammar: impl Into<String>) -> Self {
        Self::new(Source::Lark(grammar.into()))
    }

    /// Names the grammar's place in errors, such as `response_format.json_schema.schema`.
    #[must_use]
    pub fn at(self, path: impl Into<String>) -> Self {
        Self { path: path.into(), ..self }
    }

    /// About how many bytes the grammar takes when it is written down.
    pub(crate) fn size(&self) -> usize {
        match &*self.source {
            Source::Schema(schema) => schema::size(schema),
            Source::Choice(choices) => choices.iter().map(|choice| choice.len() + 3).sum(),
            Source::Regex(text) | Source::Lark(text) => text.len(),
        }
    }

    /// The memory to charge for compiling grammars whose [`size`](Self::size)s add up to `size`.
    pub(crate) fn memory_to_compile(size: usize) -> Bytes {
        // Past 256 KiB, the limits on rules and terminals bound the memory.
        Bytes((48 << 20) + 1024 * size.min(256 << 10) as u64)
    }

    /// Checks the grammar, and translates it to Lark. `steps` counts the work on schemas.
    fn to_lark(&self, steps: &mut usize) -> Result<String, TextError> {
        let (size, most) = match &*self.source {
            Source::Schema(_) | Source::Choice(_) => (self.size(), Self::MOST_BYTES),
            Source::Regex(_) | Source::Lark(_) => (self.size(), Self::MOST_SOURCE_BYTES),
        };
        if size > most {
            return Err(refusal(
                &self.path,
                format!("it has {size} bytes, past the limit of {most}"),
            ));
        }
        let lark = match &*self.source {
            // The regex engine recurses over a schema's patterns.
            Source::Schema(schema) => {
                match checks::with_stack(0, || Ok(schema::to_lark(schema, &self.path, steps))) {
                    Ok(translated) => return translated,
                    Err(cause) => Err(cause),
                }
            }
            Source::Regex(pattern) => checks::regex(pattern).map(|it| format!("start: {it}")),
            Source::Choice(choices) if choices.is_empty() => Err("there are no choices".into()),
            Source::Choice(choices) => {
                let choices: Vec<_> = choices.iter().map(|choice| Lark::literal(choice)).collect();
                Ok(format!("start: CHOICE\nCHOICE: {}", choices.join(" | ")))
            }
            Source::Lark(text) => checks::lark(text).map(|()| text.clone()),
        };
        lark.map_err(|cause| refusal(&self.path, cause))
    }
}

fn refusal(path: &str, cause: impl Into<String>) -> TextError {
    TextError::Grammar { path: path.into(), cause: cause.into() }
}
