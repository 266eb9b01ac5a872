//! Reads a completion's `prompt`: a text or an array of token ids, or an array of several prompts.

use laneway_core::TokenId;
use serde_json::Value;

use super::Prompt;
use crate::fields::{Field, items, must_be, whole};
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

pub(super) fn token_ids(ids: &[Value], path: &str) -> Result<Vec<TokenId>, ApiError> {
    let read = |(index, id)| {
        let id = whole(id).and_then(|id| id.try_into().ok());
        id.ok_or_else(|| must_be(&format!("{path}[{index}]"), "a token id"))
    };
    ids.iter().enumerate().map(read).collect()
}
