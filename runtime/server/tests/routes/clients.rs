//! A small client for each protocol, so that one test can run on all three.

use serde_json::{Value, json};

use crate::rig::{CHAT, MESSAGES, RESPONSES, Rig, with};
use crate::streams::{completion, message, response};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Chat,
    Responses,
    Messages,
}

pub const CLIENTS: [Client; 3] = [Client::Chat, Client::Responses, Client::Messages];

/// What a reply says, in the same form for every protocol.
#[derive(Debug, Default, PartialEq)]
pub struct Turn {
    pub reasoning: String,
    pub text: String,
    /// Each call's name and arguments.
    pub calls: Vec<(String, Value)>,
}

pub fn schema() -> Value {
    json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"],
        "additionalProperties": false})
}

pub fn question() -> Value {
    json!({"role": "user", "content": "Weather?"})
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], |list| list)
}

impl Client {
    /// Chooses the one of `each` that is for this protocol.
    pub fn pick<T>(self, each: [T; 3]) -> T {
        each.into_iter().nth(self as usize).unwrap()
    }

    pub fn path(self) -> &'static str {
        self.pick([CHAT, RESPONSES, MESSAGES])
    }

    /// A body with this `history`, which offers the tools `weather` and `time`, and lets the model
    /// think.
    pub fn body(self, history: &[Value], strict: bool) -> Value {
        let tools = ["weather", "time"].map(|name| {
            let details = json!({"name": name, "description": "Looks it up.", "strict": strict});
            let function = with(details.clone(), json!({"parameters": schema()}));
            self.pick([
                json!({"type": "function", "function": function}),
                with(function, json!({"type": "function"})),
                with(details, json!({"input_schema": schema()})),
            ])
        });
        self.pick([
            json!({"messages": history, "tools": tools}),
            json!({"input": history, "tools": tools}),
            json!({"messages": history, "tools": tools, "thinking": {"type": "adaptive"}}),
        ])
    }

    /// Posts `body` as a stream, and assembles the events as a client library would.
    pub async fn stream(self, rig: &Rig, body: Value) -> Value {
        let usage =
            json!({"stream_options": (self == Self::Chat).then(|| json!({"include_usage": true}))});
        let reply = rig.post(self.path(), with(with(body, usage), json!({"stream": true}))).await;
        self.pick([completion, response, message])(&reply)
    }

    pub fn turn(self, reply: &Value) -> Turn {
        let mut turn = Turn::default();
        let mut call = |name: &Value, arguments: Value| {
            let parsed = arguments.as_str().map(|it| serde_json::from_str(it).unwrap());
            turn.calls.push((text(name).to_owned(), parsed.unwrap_or(arguments)));
        };
        for item in self.items(reply) {
            match text(&item["type"]) {
                "reasoning" => turn.reasoning += text(&item["content"][0]["text"]),
                "message" => turn.text += text(&item["content"][0]["text"]),
                "function_call" => call(&item["name"], item["arguments"].clone()),
                "thinking" => turn.reasoning += text(&item["thinking"]),
                "text" => turn.text += text(&item["text"]),
                "tool_use" => call(&item["name"], item["input"].clone()),
                _ => {
                    turn.reasoning += text(&item["reasoning_content"]);
                    turn.text += text(&item["content"]);
                    let functions = list(&item["tool_calls"]).iter().map(|it| &it["function"]);
                    functions.for_each(|it| call(&it["name"], it["arguments"].clone()));
                }
            }
        }
        turn
    }

    fn items(self, reply: &Value) -> &[Value] {
        let message = std::slice::from_ref(&reply["choices"][0]["message"]);
        self.pick([message, list(&reply["output"]), list(&reply["content"])])
    }

    /// The protocol's word for how `reply` ended.
    pub fn ending(self, reply: &Value) -> &str {
        text(self.pick([
            &reply["choices"][0]["finish_reason"],
            &reply["status"],
            &reply["stop_reason"],
        ]))
    }

    /// The tokens that `reply` reports: those read, those cached, all output, and reasoning.
    pub fn usage(self, reply: &Value) -> [usize; 4] {
        let count = |path: &str| reply["usage"].pointer(path).unwrap().as_u64().unwrap() as usize;
        let [input, cached, output, reasoning] = self
            .pick([
                [
                    "/prompt_tokens",
                    "/prompt_tokens_details/cached_tokens",
                    "/completion_tokens",
                    "/completion_tokens_details/reasoning_tokens",
                ],
                [
                    "/input_tokens",
                    "/input_tokens_details/cached_tokens",
                    "/output_tokens",
                    "/output_tokens_details/reasoning_tokens",
                ],
                [
                    "/input_tokens",
                    "/cache_read_input_tokens",
                    "/output_tokens",
                    "/output_tokens_details/thinking_tokens",
                ],
            ])
            .map(count);
        [input - self.pick([cached, cached, 0]), cached, output, reasoning]
    }

    /// What a client adds to its history after `reply`: the reply just as it came, and `result` for
    /// each of its calls.
    pub fn follow_up(self, reply: &Value, result: &str) -> Vec<Value> {
        let items = self.items(reply);
        let calls = if self == Self::Chat { list(&items[0]["tool_calls"]) } else { items };
        let results = calls.iter().filter_map(|call| match text(&call["type"]) {
            "function" => Some(json!({"role": "tool", "tool_call_id": call["id"], "content": result})),
            "function_call" => Some(json!({"type": "function_call_output", "call_id": call["call_id"], "output": result})),
            "tool_use" => Some(json!({"type": "tool_result", "tool_use_id": call["id"], "content": result})),
            _ => None,
        });
        match self {
            Self::Chat | Self::Responses => items.iter().cloned().chain(results).collect(),
            Self::Messages => vec![
                json!({"role": "assistant", "content": items}),
                json!({"role": "user", "content": results.collect::<Value>()}),
            ],
        }
    }
}
