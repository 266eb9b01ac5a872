//! Writes the replies of `/v1/messages`. Each block of the answer is one content block.

use std::mem;
use std::sync::Arc;

use axum::response::sse::Event;
use laneway_core::Tokens;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::MessagesError;
use crate::choices::{ChoiceDelta, Stop};
use crate::reply::blocks::{Block, Blocks, Change, Kind};
use crate::reply::{Events, Usage, Writer, new_id};
use crate::{ApiError, Server};

/// The signature of every thinking block. Nothing checks it, but some clients don't send a block
/// back unless it has one.
const SIGNATURE: &str = "unsigned";

pub(super) struct MessageWriter {
    id: String,
    model: Arc<str>,
    max_tokens: Option<Tokens>,
    blocks: Blocks,
    has_begun: bool,
}

#[derive(Serialize)]
struct Message<'a> {
    id: &'a str,
    r#type: &'static str,
    role: &'static str,
    model: &'a str,
    content: Vec<Content<'a>>,
    #[serde(flatten)]
    ending: Ending<'a>,
    usage: Value,
}

#[derive(Default, Serialize)]
struct Ending<'a> {
    stop_reason: Option<&'static str>,
    stop_sequence: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Content<'a> {
    Thinking { thinking: &'a str, signature: &'a str },
    Text { text: &'a str },
    ToolUse { id: &'a str, name: &'a str, input: &'a RawValue },
}

impl<'a> Content<'a> {
    /// A block as it is when it opens.
    fn empty(kind: &'a Kind) -> Self {
        let input = serde_json::from_str("{}").unwrap_or(RawValue::NULL);
        match kind {
            Kind::Reasoning => Self::Thinking { thinking: "", signature: "" },
            Kind::Text => Self::Text { text: "" },
            Kind::Call { id, name } => Self::ToolUse { id, name, input },
        }
    }

    fn whole(Block { kind, text }: &'a Block) -> Self {
        match kind {
            Kind::Reasoning => Self::Thinking { thinking: text, signature: SIGNATURE },
            Kind::Text => Self::Text { text },
            // A call's `input` must be an object. Arguments that were cut short are not one, and
            // come as text so that they are neither lost nor acted on.
            Kind::Call { id, name } => serde_json::from_str(text)
                .map_or(Self::Text { text }, |input| Self::ToolUse { id, name, input }),
        }
    }
}

impl MessageWriter {
    pub fn new(server: &Server, max_tokens: Option<Tokens>) -> Self {
        let (id, model) = (new_id("msg_"), server.model.clone());
        Self { id, model, max_tokens, blocks: Blocks::default(), has_begun: false }
    }

    fn message<'a>(
        &'a self,
        content: Vec<Content<'a>>,
        ending: Ending<'a>,
        usage: &Usage,
    ) -> Message<'a> {
        let (Self { id, model, .. }, usage) = (self, usage_json(usage));
        Message { id, r#type: "message", role: "assistant", model, content, ending, usage }
    }

    fn ending(&self, usage: &Usage) -> Ending<'_> {
        let is_at_most = self.max_tokens.is_some_and(|most| usage.output >= most.0.into());
        let (reason, stop_sequence) = match &self.blocks.stop {
            Some(Stop::String(string)) => ("stop_sequence", Some(&**string)),
            Some(Stop::ToolCalls) => ("tool_use", None),
            Some(Stop::Length) if is_at_most => ("max_tokens", None),
            Some(Stop::Length) => ("model_context_window_exceeded", None),
            Some(Stop::EndOfTurn) | None => ("end_turn", None),
        };
        Ending { stop_reason: Some(reason), stop_sequence }
    }
}

impl Writer for MessageWriter {
    fn id(&self) -> &str {
        &self.id
    }

    fn add(&mut self, delta: ChoiceDelta) {
        self.blocks.add(delta);
    }

    fn whole(&mut self, usage: &Usage) -> serde_json::Result<Vec<u8>> {
        let content = self.blocks.list.iter().map(Content::whole).collect();
        serde_json::to_vec(&self.message(content, self.ending(usage), usage))
    }

    fn events(&mut self, usage: &Usage) -> Events {
        let mut events = Vec::new();
        if !mem::replace(&mut self.has_begun, true) {
            let message = self.message(Vec::new(), Ending::default(), usage);
            events.push(json!({"type": "message_start", "message": message}));
        }
        for (index, change) in self.blocks.changes() {
            let kind = &self.blocks.list[index].kind;
            let grew =
                |delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
            match change {
                Change::Opened => events.push(json!({
                    "type": "content_block_start", "index": index, "content_block": Content::empty(kind),
                })),
                Change::Grew(text) => events.push(grew(match kind {
                    Kind::Reasoning => json!({"type": "thinking_delta", "thinking": text}),
                    Kind::Text => json!({"type": "text_delta", "text": text}),
                    Kind::Call { .. } => json!({"type": "input_json_delta", "partial_json": text}),
                })),
                Change::Closed => {
                    let signed = || grew(json!({"type": "signature_delta", "signature": SIGNATURE}));
                    events.extend((*kind == Kind::Reasoning).then(signed));
                    events.push(json!({"type": "content_block_stop", "index": index}));
                }
            }
        }
        events.into_iter().map(event).collect()
    }

    fn last_events(&mut self, usage: &Usage, failure: Option<ApiError>) -> Events {
        if let Some(error) = failure {
            return vec![event(MessagesError(error).to_json())];
        }
        let (delta, usage) = (self.ending(usage), usage_json(usage));
        let ended = json!({"type": "message_delta", "delta": delta, "usage": usage});
        vec![event(ended), event(json!({"type": "message_stop"}))]
    }
}

/// An event that is named after its data's `type`. Anthropic's client skips one that has no name.
fn event(data: Value) -> Result<Event, axum::Error> {
    Event::default().event(data["type"].as_str().unwrap_or_default()).json_data(data)
}

/// In this protocol, `input_tokens` leaves out the tokens that the cache supplied.
fn usage_json(usage: &Usage) -> Value {
    json!({
        "input_tokens": usage.input.saturating_sub(usage.cached),
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.output,
        "output_tokens_details": {"thinking_tokens": usage.reasoning},
    })
}
