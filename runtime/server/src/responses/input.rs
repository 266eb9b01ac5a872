//! Reads the `instructions` and the `input` items of `/v1/responses` as a chat's messages.

use laneway_text::{Message, Part, Role};
use serde_json::{Value, json};

use super::STATELESS;
use crate::limits;
use crate::parse::chat::{require_name, take_call, take_name, take_role};
use crate::parse::{Fields, Transcript, pictures};

const ITEMS: [&str; 4] = ["message", "function_call", "function_call_output", "reasoning"];

/// Reads the conversation. Its pictures, once decoded, are cached for later requests with the same
/// `salt`.
pub(super) fn take(fields: &mut Fields, salt: &str) -> Vec<Message> {
    let mut transcript = Transcript::default();
    if let Some(text) = fields.take::<String>("instructions").filter(|text| !text.is_empty()) {
        transcript.say(Role::System, Part::Text(text));
    }
    match fields.peek("input") {
        Some(Value::String(_)) => transcript.say(Role::User, Part::Text(fields.require("input"))),
        // Instructions alone are a conversation too.
        None if !transcript.messages.is_empty() => {}
        _ => {
            let items = fields.need("input").objects("input", limits::MESSAGES);
            items.for_each(|fields| item(fields, &mut transcript, salt));
        }
    }
    transcript.messages
}

fn item(mut fields: Fields, transcript: &mut Transcript, salt: &str) {
    // A reference may leave its type out, and is then nothing but an id.
    let is_reference = match fields.peek("type") {
        Some(kind) => kind == "item_reference",
        None => fields.peek("role").is_none() && fields.peek("id").is_some(),
    };
    if is_reference {
        fields.ignore(&["type"]);
        let advice = "Vercel's AI SDK does so if it is given `store: false`";
        let fault = format!("makes an item_reference, which {STATELESS}. {advice}");
        return fields.need("id").refuse("id", fault);
    }
    fields.ignore(&["id", "status"]);
    fields.only_off("caller", &[json!({"type": "direct"})]);
    match fields.kind_or_first(&ITEMS) {
        Some("message") => {
            fields.ignore(&["phase"]);
            let role = take_role(&mut fields, &["system", "developer", "user", "assistant"]);
            let mut parts = parts(&mut fields, "content", salt).peekable();
            if parts.peek().is_none() {
                transcript.say_nothing(role);
            }
            parts.for_each(|part| transcript.say(role, part));
        }
        Some("function_call") => {
            let id = require_name(&mut fields, "call_id");
            transcript.call(take_call(&mut fields, id));
        }
        Some("function_call_output") => {
            fields.ignore(&["name"]);
            let output = parts(fields.need("output"), "output", salt).collect();
            transcript.result(take_name(&mut fields, "call_id"), output);
        }
        Some(_) => {
            // Only the server that encrypted some reasoning can read it.
            fields.ignore(&["encrypted_content"]);
            let content = texts(&mut fields, "content", "reasoning_text");
            let summary = texts(&mut fields, "summary", "summary_text");
            transcript.reason(if content.is_empty() { &summary } else { &content });
        }
        None => {}
    }
}

fn parts(fields: &mut Fields, name: &str, salt: &str) -> impl Iterator<Item = Part> {
    fields.parts(name, "input_text").filter_map(move |mut part| {
        part.ignore(&["annotations", "id", "logprobs", "parsed", "prompt_cache_breakpoint"]);
        match part.kind(&["input_text", "output_text", "input_image", "refusal"])? {
            "input_image" => {
                part.refuse("file_id", "is not supported: this server stores no files");
                pictures::take_with_detail(&mut part, "image_url", salt)
            }
            "refusal" => Some(Part::Text(part.require("refusal"))),
            _ => Some(Part::Text(part.require("text"))),
        }
    })
}

/// Joins the texts of a reasoning item's parts, which are of the type `kind`.
fn texts(fields: &mut Fields, name: &str, kind: &'static str) -> String {
    let text =
        |mut part: Fields| part.kind(&[kind, "text"]).map(|_| part.require::<String>("text"));
    fields.parts(name, kind).filter_map(text).collect::<Vec<_>>().join("\n\n")
}
