//! A small client for each protocol, so that one test can run on all three.

use serde_json::{Value, json};

use crate::rig::{CHAT, MESSAGES, RESPONSES, Reply, Rig, with};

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

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], |list| list)
}

fn append(to: &mut Value, more: &Value) {
    *to = format!("{}{}", text(to), more.as_str().unwrap()).into();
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

fn completion(reply: &Reply) -> Value {
    let mut events = reply.events();
    let mut whole = events.pop().unwrap();
    let mut message = json!({"role": events[0]["choices"][0]["delta"]["role"], "refusal": null});
    let mut calls: Vec<Value> = Vec::new();
    for delta in events.iter().map(|event| &event["choices"][0]["delta"]) {
        for name in ["content", "reasoning_content", "reasoning"] {
            delta.get(name).into_iter().for_each(|more| append(&mut message[name], more));
        }
        for mut call in list(&delta["tool_calls"]).iter().cloned() {
            let index = call.as_object_mut().unwrap().remove("index").unwrap();
            match calls.get_mut(index.as_u64().unwrap() as usize) {
                Some(begun) => {
                    assert_eq!(
                        call,
                        json!({"function": {"arguments": call["function"]["arguments"]}})
                    );
                    append(&mut begun["function"]["arguments"], &call["function"]["arguments"]);
                }
                None => calls.push(call),
            }
        }
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
        message["content"] = Some(message["content"].take()).filter(|it| it != "").into();
    }
    let choice = &events.last().unwrap()["choices"][0];
    whole["object"] = "chat.completion".into();
    whole["choices"] = json!([{"index": 0, "message": message, "logprobs": null,
        "finish_reason": choice["finish_reason"]}]);
    whole
}

/// Builds the output from the deltas, and checks each event that repeats a part of it.
fn response(reply: &Reply) -> Value {
    let events = reply.named_events();
    assert!(events.iter().zip(0..).all(|(event, number)| event["sequence_number"] == number));
    let [created, in_progress, middle @ .., last] = &events[..] else { panic!("{events:?}") };
    assert_eq!(
        [&created["type"], &in_progress["type"]],
        ["response.created", "response.in_progress"]
    );
    let (mut output, mut item) = (Vec::new(), Value::Null);
    for event in middle {
        assert_eq!(event["output_index"], output.len());
        assert!(event["item_id"].is_null() || event["item_id"] == item["id"]);
        match text(&event["type"]).strip_prefix("response.").unwrap() {
            "output_item.added" => item = event["item"].clone(),
            "content_part.added" => {
                item["content"].as_array_mut().unwrap().push(event["part"].clone())
            }
            "output_text.delta" | "reasoning_text.delta" => {
                append(&mut item["content"][0]["text"], &event["delta"]);
            }
            "output_text.done" | "reasoning_text.done" => {
                assert_eq!(event["text"], item["content"][0]["text"]);
            }
            "function_call_arguments.delta" => append(&mut item["arguments"], &event["delta"]),
            "function_call_arguments.done" => assert_eq!(event["arguments"], item["arguments"]),
            "content_part.done" => assert_eq!(event["part"], item["content"][0]),
            "output_item.done" => {
                item["status"] = event["item"]["status"].clone();
                assert_eq!(event["item"], item);
                output.push(item.take());
            }
            other => panic!("an event of the type {other}"),
        }
    }
    assert_eq!(last["type"], format!("response.{}", text(&last["response"]["status"])));
    assert_eq!(last["response"]["output"], json!(output));
    last["response"].clone()
}

fn message(reply: &Reply) -> Value {
    let events = reply.named_events();
    let [start, middle @ .., end, stop] = &events[..] else { panic!("{events:?}") };
    let kinds = [start, end, stop].map(|event| &event["type"]);
    assert_eq!(kinds, ["message_start", "message_delta", "message_stop"]);
    let (mut content, mut block, mut input) = (Vec::new(), Value::Null, Value::Null);
    for event in middle {
        assert_eq!(event["index"], content.len());
        let delta = &event["delta"];
        match (text(&event["type"]), text(&delta["type"])) {
            ("content_block_start", _) => block = event["content_block"].clone(),
            ("content_block_delta", "input_json_delta") => {
                append(&mut input, &delta["partial_json"])
            }
            ("content_block_delta", kind) => {
                let field = kind.strip_suffix("_delta").unwrap();
                assert!(block[field].is_string(), "{delta} in {block}");
                append(&mut block[field], &delta[field]);
            }
            ("content_block_stop", _) => {
                if let Value::String(json) = input.take() {
                    block["input"] = serde_json::from_str(&json).unwrap();
                }
                content.push(block.take());
            }
            other => panic!("an event of the type {other:?}"),
        }
    }
    assert_eq!(start["message"]["usage"]["input_tokens"], end["usage"]["input_tokens"]);
    let whole = with(start["message"].clone(), end["delta"].clone());
    with(whole, json!({"content": content, "usage": end["usage"]}))
}
