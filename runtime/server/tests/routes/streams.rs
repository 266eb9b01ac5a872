//! Assembles each protocol's events into the reply that it would give unstreamed.

use serde_json::{Value, json};

use crate::clients::{list, text};
use crate::rig::{Reply, with};

fn append(to: &mut Value, more: &Value) {
    *to = format!("{}{}", text(to), more.as_str().unwrap()).into();
}

pub fn completion(reply: &Reply) -> Value {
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
pub fn response(reply: &Reply) -> Value {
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

pub fn message(reply: &Reply) -> Value {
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
