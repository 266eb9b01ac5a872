//! Reads a chat's `messages`, with their texts and pictures.

use data_url::DataUrl;
use laneway_text::{Message, Part, PictureFile, Role};
use serde_json::{Value, json};

use crate::fields::{Field, Fields, items, must_be};
use crate::{ApiError, limits};

/// Reads the `messages` array. Its pictures, once decoded, are cached for later requests with the
/// same `salt`.
pub(super) fn read(messages: Value, salt: &str) -> Result<Vec<Message>, ApiError> {
    let messages: Vec<Value> = Field::read(messages, "messages")?;
    limits::MESSAGES.check("messages", messages.len())?;
    items(messages, "messages")?.into_iter().map(|fields| message(fields, salt)).collect()
}

fn message(mut fields: Fields, salt: &str) -> Result<Message, ApiError> {
    let role = match &*fields.require::<String>("role")? {
        "system" | "developer" => Role::System,
        "user" => Role::User,
        "assistant" => Role::Assistant,
        "tool" => Role::Tool,
        _ => {
            let roles = "system, developer, user, assistant or tool";
            return Err(must_be(&fields.path_of("role"), roles));
        }
    };
    // Clients send our replies back as history, with extra fields from their own message types.
    // Accept those that don't affect the prompt.
    fields.ignore(&["annotations", "tool_call_id"]);
    fields.only_off("name", &[json!("")])?;
    fields.only_off("tool_calls", &[json!([])])?;
    let (path, content) = (fields.path_of("content"), fields.require("content")?);
    fields.finish()?;
    match content {
        Value::String(text) => Ok(Message::new(role, text)),
        Value::Array(parts) => {
            let parts = items(parts, &path)?.into_iter().map(|fields| part(fields, salt));
            Ok(Message::from_parts(role, parts.collect::<Result<Vec<_>, _>>()?))
        }
        _ => Err(must_be(&path, "a string or an array of parts")),
    }
}

fn part(mut fields: Fields, salt: &str) -> Result<Part, ApiError> {
    let part = match &*fields.require::<String>("type")? {
        "text" => Part::Text(fields.require("text")?),
        "image_url" => {
            let path = fields.path_of("image_url");
            Part::Picture(picture(fields.require("image_url")?, path)?.cached(salt))
        }
        _ => {
            return Err(ApiError::unsupported(
                &fields.path_of("type"),
                "must be text or image_url",
            ));
        }
    };
    fields.ignore(&["cache_control", "prompt_cache_breakpoint"]);
    fields.finish().map(|()| part)
}

/// Decodes a picture from a `data:` URL. Errors name it by its `path` in the body. Its format is
/// detected from its bytes, whatever media type the URL claims.
fn picture(value: Value, path: String) -> Result<PictureFile, ApiError> {
    let url = match value {
        Value::String(url) => url,
        value => {
            let mut fields = Fields::read(value, &path)?;
            let url = fields.require("url")?;
            fields.only_off("detail", &[json!("auto"), json!("high")])?;
            fields.finish().map(|()| url)?
        }
    };
    let url = DataUrl::process(&url).map_err(|_| {
        must_be(&path, "a URL like data:image/png;base64,...: this server fetches nothing")
    })?;
    let (bytes, _) = url
        .decode_to_vec()
        .map_err(|cause| ApiError::field(&path, format_args!("is not valid base64: {cause}")))?;
    Ok(PictureFile::new(path, bytes))
}
