//! Writes the replies of `/v1/responses`. Each block of the answer is one item of the output.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::sse::Event;
use laneway_core::Bytes;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::choices::{ChoiceDelta, Stop};
use crate::parse::Fields;
use crate::reply::blocks::{Blocks, Change, Kind};
use crate::reply::{Events, Usage, Writer, new_id, unix_time};
use crate::{ApiError, Server};

/// The fields of a request that its response repeats.
type Echo = BTreeMap<&'static str, Box<RawValue>>;

pub(super) struct ResponseWriter {
    id: String,
    created: u64,
    model: Arc<str>,
    echo: Echo,
    blocks: Blocks,
    /// How many events have been written.
    sequence: u64,
}

#[derive(Serialize)]
struct Response<'a> {
    #[serde(flatten)]
    state: Value,
    #[serde(flatten)]
    echo: &'a Echo,
}

impl ResponseWriter {
    pub fn new(server: &Server, request: &Fields) -> Self {
        let defaults = [
            ("instructions", Value::Null),
            ("max_output_tokens", Value::Null),
            ("metadata", json!({})),
            ("parallel_tool_calls", json!(true)),
            ("prompt_cache_key", Value::Null),
            ("reasoning", Value::Null),
            ("temperature", Value::Null),
            ("text", json!({"format": {"type": "text"}})),
            ("tool_choice", json!("auto")),
            ("tools", json!([])),
            ("top_p", Value::Null),
            ("user", Value::Null),
        ];
        let echo = defaults.into_iter().filter_map(|(name, default)| {
            Some((name, to_raw_value(request.peek(name).unwrap_or(&default)).ok()?))
        });
        let (id, created, model) = (new_id("resp_"), unix_time(), server.model.clone());
        Self { id, created, model, echo: echo.collect(), blocks: Blocks::default(), sequence: 0 }
    }

    /// The response as it is before the answer begins.
    fn begun(&self) -> Value {
        json!({
            "id": self.id, "object": "response", "created_at": self.created, "model": &*self.model,
            "status": "in_progress", "error": null, "incomplete_details": null, "output": [],
            "usage": null, "background": false, "previous_response_id": null, "store": false,
            "truncation": "disabled",
        })
    }

    /// The response's last status, and the response as it is then.
    fn ended(&self, usage: &Usage, failure: Option<&ApiError>) -> (&'static str, Value) {
        let mut response = self.begun();
        let (status, field, details) = match (failure, &self.blocks.stop) {
            (Some(error), _) => ("failed", "error", failure_json(error)),
            (_, Some(Stop::Length)) => {
                ("incomplete", "incomplete_details", json!({"reason": "max_output_tokens"}))
            }
            _ => ("completed", "completed_at", unix_time().into()),
        };
        (response["status"], response[field]) = (status.into(), details);
        response["output"] = (0..self.blocks.list.len()).map(|at| self.item(at, true)).collect();
        response["usage"] = json!({
            "input_tokens": usage.input,
            "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning},
            "total_tokens": usage.total(),
        });
        (status, response)
    }

    fn item_id(&self, index: usize) -> String {
        let prefix = match self.blocks.list[index].kind {
            Kind::Reasoning => "rs",
            Kind::Text => "msg",
            Kind::Call { .. } => "fc",
        };
        format!("{prefix}{}{index:x}", self.id.trim_start_matches("resp"))
    }

    /// The item for the block at `index`, which is empty unless it `is_done`.
    fn item(&self, index: usize, is_done: bool) -> Value {
        let block = &self.blocks.list[index];
        let text = is_done.then_some(&*block.text);
        let content = || text.map(|text| part(&block.kind, text)).into_iter().collect();
        let (mut item, field, value) = match &block.kind {
            Kind::Reasoning => (json!({"type": "reasoning", "summary": []}), "content", content()),
            Kind::Text => (json!({"type": "message", "role": "assistant"}), "content", content()),
            Kind::Call { id, name } => (
                json!({"type": "function_call", "call_id": id, "name": name}),
                "arguments",
                Value::from(text.unwrap_or_default()),
            ),
        };
        let status = match (is_done, self.blocks.is_complete(index)) {
            (false, _) => "in_progress",
            (true, false) => "incomplete",
            (true, true) => "completed",
        };
        (item["id"], item["status"]) = (self.item_id(index).into(), status.into());
        item[field] = value;
        item
    }

    /// The type and the fields of each event for one `change` to the block at `index`.
    fn describe(&self, index: usize, change: Change) -> Vec<(String, Value)> {
        let block = &self.blocks.list[index];
        let of_item = |stage: &str, is_done| {
            let fields = json!({"output_index": index, "item": self.item(index, is_done)});
            (format!("response.output_item.{stage}"), fields)
        };
        let within = |topic: &str, stage: &str, field: &str, value: Value| {
            let mut fields = json!({"item_id": self.item_id(index), "output_index": index});
            match &block.kind {
                Kind::Call { name, .. } if stage == "done" => fields["name"] = json!(name),
                Kind::Call { .. } => {}
                _ => fields["content_index"] = 0.into(),
            }
            if topic == "output_text" {
                fields["logprobs"] = json!([]);
            }
            fields[field] = value;
            (format!("response.{topic}.{stage}"), fields)
        };
        let (topic, field, has_part) = match block.kind {
            Kind::Reasoning => ("reasoning_text", "text", true),
            Kind::Text => ("output_text", "text", true),
            Kind::Call { .. } => ("function_call_arguments", "arguments", false),
        };
        let of_part = |stage, text| {
            has_part.then(|| within("content_part", stage, "part", part(&block.kind, text)))
        };
        let events = match change {
            Change::Opened => vec![Some(of_item("added", false)), of_part("added", "")],
            Change::Grew(text) => vec![Some(within(topic, "delta", "delta", text.into()))],
            Change::Closed => vec![
                Some(within(topic, "done", field, json!(block.text))),
                of_part("done", &block.text),
                Some(of_item("done", true)),
            ],
        };
        events.into_iter().flatten().collect()
    }

    /// The next event of the stream. If there is a `response`, it comes with the request's fields.
    fn event(
        &mut self,
        kind: &str,
        mut fields: Value,
        response: Option<Value>,
    ) -> Result<Event, axum::Error> {
        #[derive(Serialize)]
        struct Data<'a> {
            #[serde(flatten)]
            fields: Value,
            #[serde(skip_serializing_if = "Option::is_none")]
            response: Option<Response<'a>>,
        }
        (fields["type"], fields["sequence_number"]) = (kind.into(), self.sequence.into());
        self.sequence += 1;
        let response = response.map(|state| Response { state, echo: &self.echo });
        Event::default().event(kind).json_data(Data { fields, response })
    }
}

impl Writer for ResponseWriter {
    fn id(&self) -> &str {
        &self.id
    }

    /// The echo is held once, and is in both of the first two events, whose buffers may be half
    /// empty.
    fn memory(&self) -> Bytes {
        Bytes::of(5 * self.echo.values().map(|json| json.get().len()).sum::<usize>())
    }

    fn add(&mut self, delta: ChoiceDelta) {
        self.blocks.add(delta);
    }

    fn whole(&mut self, usage: &Usage) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&Response { state: self.ended(usage, None).1, echo: &self.echo })
    }

    fn events(&mut self, _: &Usage) -> Events {
        let mut events = Events::new();
        if self.sequence == 0 {
            for kind in ["response.created", "response.in_progress"] {
                events.push(self.event(kind, json!({}), Some(self.begun())));
            }
        }
        for (index, change) in self.blocks.changes() {
            for (kind, fields) in self.describe(index, change) {
                events.push(self.event(&kind, fields, None));
            }
        }
        events
    }

    fn last_events(&mut self, usage: &Usage, failure: Option<ApiError>) -> Events {
        let (status, response) = self.ended(usage, failure.as_ref());
        let error = failure.map(|error| {
            // The protocol has the details at the top of this event, but OpenAI's client raises an
            // exception only for an event with an `error` object. So they are in both places.
            let mut fields = error.to_json();
            for name in ["code", "message", "param"] {
                fields[name] = fields["error"][name].clone();
            }
            self.event("error", fields, None)
        });
        let last = self.event(&format!("response.{status}"), json!({}), Some(response));
        error.into_iter().chain([last]).collect()
    }
}

/// The one content part of a reasoning item or a message.
fn part(kind: &Kind, text: &str) -> Value {
    match kind {
        Kind::Reasoning => json!({"type": "reasoning_text", "text": text}),
        _ => json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []}),
    }
}

/// The `error` of a failed response. The protocol has a fixed list of codes for it.
fn failure_json(error: &ApiError) -> Value {
    let code = match error.status {
        StatusCode::TOO_MANY_REQUESTS => "rate_limit_exceeded",
        StatusCode::BAD_REQUEST => "invalid_prompt",
        _ => "server_error",
    };
    json!({"code": code, "message": error.message})
}
