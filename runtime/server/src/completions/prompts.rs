//! Reads a completion's `prompt`: a text or an array of token ids, or an array of several prompts.

use serde_json::Value;

use crate::parse::Prompt;
use crate::parse::values::{Field, items, must_be, token_ids};
use crate::{ApiError, limits};

pub(super) fn read(prompt: Value) -> Result<Vec<Prompt>, ApiError> {
    match prompt {
        Value::Array(prompts) if prompts.first().is_some_and(|first| !first.is_number()) => {
            limits::CHOICES.check("prompt", prompts.len())?;
            items(prompts, "prompt")
        }
        prompt => Ok(vec![Prompt::read(prompt, "prompt")?]),
    }
}

impl Field for Prompt {
    fn read(value: Value, path: &str) -> Result<Self, ApiError> {
        match value {
            Value::String(text) => Ok(Self::Text(text)),
            Value::Array(ids) => token_ids(&ids, path).map(Self::Ids),
            _ => Err(must_be(path, "a string or an array of token ids")),
        }
    }
}
