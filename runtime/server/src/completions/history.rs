//! Reads a chat's `messages`, with their texts, pictures, reasoning and calls.

use laneway_text::{Message, Part, ToolCall};
use serde_json::Value;

use crate::limits;
use crate::parse::chat::{Layout, take_call, take_name, take_role};
use crate::parse::{Fields, pictures};

/// Reads the `messages` array. Its pictures, once decoded, are cached for later requests with the
/// same `salt`.
pub(super) fn take(fields: &mut Fields, salt: &str) -> Vec<Message> {
    let messages = fields.need("messages").objects("messages", limits::MESSAGES);
    messages.map(|fields| message(fields, salt)).collect()
}

fn message(mut fields: Fields, salt: &str) -> Message {
    let role = take_role(&mut fields, &["system", "developer", "user", "assistant", "tool"]);
    let parts = fields.parts("content", "text").filter_map(|fields| part(fields, salt));
    let mut message = Message::from_parts(role, parts);
    message.name = take_name(&mut fields, "name").filter(|name| !name.is_empty());
    let reasoning = ["reasoning_content", "reasoning"].map(|name| fields.take::<String>(name));
    message.reasoning = reasoning.into_iter().flatten().find(|text| !text.is_empty());
    message.calls = fields.objects("tool_calls", limits::CONTAINERS).filter_map(call).collect();
    message.call_id = take_name(&mut fields, "tool_call_id");
    // Clients send our replies back as history, with extra fields from their own message types.
    // Accept those that don't affect the prompt.
    fields.ignore(&[
        "annotations",
        "cache_control",
        "id",
        "parsed",
        "provider_specific_fields",
        "refusal",
        "status",
    ]);
    message
}

fn call(mut fields: Fields) -> Option<ToolCall> {
    fields.ignore(&["index"]);
    let id = take_name(&mut fields, "id").unwrap_or_default();
    Some(take_call(&mut Layout::Nested.function(fields)?, id))
}

fn part(mut fields: Fields, salt: &str) -> Option<Part> {
    fields.ignore(&["annotations", "cache_control", "id", "index", "prompt_cache_breakpoint"]);
    match fields.kind(&["text", "image_url", "refusal"])? {
        "image_url" if fields.peek("image_url").is_some_and(Value::is_object) => {
            pictures::take_with_detail(&mut fields.object("image_url")?, "url", salt)
        }
        "image_url" => pictures::take_with_detail(&mut fields, "image_url", salt),
        kind => Some(Part::Text(fields.require(kind))),
    }
}
