//! Reads the `system` and the `messages` of `/v1/messages` as a chat's messages.

use laneway_text::{Message, Part, Role, ToolCall};
use serde_json::{Map, Value, json};

use crate::limits;
use crate::parse::chat::{require_name, take_role};
use crate::parse::{Fields, Transcript, pictures};

/// How a system block begins in which Claude Code passes a header to Anthropic. It is not meant for
/// the model, and it changes from one request to the next, which would defeat the prefix cache.
const BILLING_HEADER: &str = "x-anthropic-billing-header:";

/// What is put before the text of a result that has `is_error`, since templates have no such flag.
const FAILED: &str = "Error: ";

/// Reads the conversation. Its pictures, once decoded, are cached for later requests with the same
/// `salt`.
pub(super) fn take(fields: &mut Fields, salt: &str) -> Vec<Message> {
    let mut transcript = Transcript::default();
    fields.parts("system", "text").for_each(|it| block(it, Role::System, &mut transcript, salt));
    for mut message in fields.need("messages").objects("messages", limits::MESSAGES) {
        message.ignore(&["cache_control", "id"]);
        let role = take_role(&mut message, &["user", "assistant", "system"]);
        let mut blocks = message.parts("content", "text").peekable();
        if blocks.peek().is_none() {
            transcript.say_nothing(role);
        }
        blocks.for_each(|it| block(it, role, &mut transcript, salt));
    }
    transcript.messages
}

fn block(mut fields: Fields, role: Role, transcript: &mut Transcript, salt: &str) {
    let kinds: &[_] = match role {
        Role::System => &["text"],
        Role::Assistant => &["text", "tool_use", "thinking", "redacted_thinking"],
        _ => &["text", "image", "tool_result"],
    };
    fields.ignore(&["cache_control"]);
    match fields.kind(kinds) {
        Some("tool_use") => {
            fields.only_off("caller", &[json!({"type": "direct"})]);
            let (id, name) = (require_name(&mut fields, "id"), require_name(&mut fields, "name"));
            let input = Value::Object(fields.require::<Map<_, _>>("input"));
            transcript.call(ToolCall::new(id, name, input.to_string()));
        }
        Some("tool_result") => {
            let id = require_name(&mut fields, "tool_use_id");
            transcript.result(Some(id), result(&mut fields, salt));
        }
        Some("thinking") => {
            fields.ignore(&["signature"]);
            transcript.reason(&fields.require::<String>("thinking"));
        }
        // Only the server that redacted some thinking can read it.
        Some("redacted_thinking") => fields.ignore(&["data"]),
        Some(kind) => {
            let part = part(&mut fields, kind, salt).filter(|part| !is_unsaid(role, part));
            part.into_iter().for_each(|part| transcript.say(role, part));
        }
        None => {}
    }
}

/// Whether `part` is left out of the prompt, so that it makes no message.
fn is_unsaid(role: Role, part: &Part) -> bool {
    let Part::Text(text) = part else { return false };
    let is_header = text.starts_with(BILLING_HEADER) && !text.trim_end().contains('\n');
    (text.is_empty() && role != Role::User) || (is_header && role == Role::System)
}

fn result(fields: &mut Fields, salt: &str) -> Vec<Part> {
    let parts = fields.parts("content", "text").filter_map(|mut block| {
        block.ignore(&["cache_control"]);
        let kind = block.kind(&["text", "image"])?;
        part(&mut block, kind, salt)
    });
    let mut parts: Vec<_> = parts.collect();
    let status = fields.word("status", &["completed", "failed"]);
    if fields.flag("is_error") || status == Some("failed") {
        match parts.first_mut() {
            Some(Part::Text(text)) => text.insert_str(0, FAILED),
            _ => parts.insert(0, Part::Text(FAILED.into())),
        }
    }
    parts
}

/// Reads a block whose `kind` is `text` or `image`.
fn part(fields: &mut Fields, kind: &str, salt: &str) -> Option<Part> {
    if kind == "text" {
        fields.ignore(&["citations", "parsed_output"]);
        return Some(Part::Text(fields.require("text")));
    }
    let mut source = fields.need("source").object("source")?;
    source.ignore(&["media_type"]);
    let file = match source.kind(&["base64", "url"])? {
        "base64" => pictures::take_base64(&mut source, "data"),
        _ => pictures::take_url(&mut source, "url"),
    };
    Some(Part::Picture(file?.cached(salt)))
}
