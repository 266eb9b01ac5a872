//! Requests that are invalid, or ask for unsupported features.

use std::io::ErrorKind;
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::rig::{CHAT, MESSAGES, RESPONSES, Rig, TEXT, hello, post, with};

fn saying(content: Value) -> Value {
    json!({"messages": [{"role": "user", "content": content}]})
}

fn showing(url: &str) -> Value {
    saying(json!([{"type": "image_url", "image_url": {"url": url}}]))
}

#[tokio::test]
async fn a_bad_field_is_named() {
    let rig = Rig::new();
    for (more, param, words) in [
        (json!({"messages": null}), "messages", "is missing"),
        (json!({"messages": "hi"}), "messages", "must be an array"),
        (json!({"messages": ["hi"]}), "messages[0]", "must be an object"),
        (json!({"messages": [{"role": "<|end|>"}]}), "messages[0].role", "must be system"),
        (saying(json!(7)), "messages[0].content", "a string or an array of parts"),
        (saying(json!([{"type": "text"}])), "messages[0].content[0].text", "is missing"),
        (showing("data:image/png;base64,@@"), "messages[0].content[0].image_url.url", "base64"),
        (json!({"temperature": "hot"}), "temperature", "must be a number"),
        (json!({"temperature": -1}), "temperature", "0 or more"),
        (json!({"temperature": 1e300}), "temperature", "0 or more"),
        (json!({"top_p": 1.5}), "top_p", "at most 1"),
        (json!({"top_k": -2}), "top_k", "from -1"),
        (json!({"max_tokens": 0}), "max_tokens", "from 1"),
        (json!({"max_completion_tokens": 1.5}), "max_completion_tokens", "whole number"),
        (json!({"min_tokens": 3, "max_tokens": 2}), "min_tokens", "at most `max_tokens`"),
        (json!({"n": 0}), "n", "from 1"),
        (json!({"seed": 1e30}), "seed", "whole number"),
        (json!({"stream": "yes"}), "stream", "true or false"),
        (json!({"stop": ["a", 1]}), "stop[1]", "must be a string"),
        (json!({"stop_token_ids": [260]}), "stop_token_ids", "below 260"),
        (json!({"top_logprobs": 2}), "top_logprobs", "needs `logprobs: true`"),
        (json!({"logprobs": true, "top_logprobs": 65}), "top_logprobs", "to 64"),
        (json!({"logit_bias": {"a": 1}}), "logit_bias", "token ids"),
        (json!({"logit_bias": {"1": 101}}), "logit_bias", "-100 to 100"),
        (json!({"logit_bias": {"260": 1}}), "logit_bias", "below 260"),
        (json!({"labels": {"plan": 1}}), "labels.plan", "must be a string"),
        (json!({"timeout_ms": -1}), "timeout_ms", "above 0"),
    ] {
        assert_eq!(rig.post(CHAT, hello(more)).await.fails(400, words)["param"], param);
    }
    assert_eq!(rig.seen().requests, []);
}

#[tokio::test]
async fn a_prompt_that_can_never_run_is_refused_even_as_a_stream() {
    let rig = Rig::new();
    for (prompt, words) in [
        (json!(""), "the prompt is empty"),
        (json!([]), "the prompt is empty"),
        (json!([1, -1]), "`prompt[1]` must be a token id"),
        (json!([1, 260]), "token id 260 at position 1"),
        (json!(["a", 1]), "`prompt[1]` must be a string or"),
        (json!(["a", "a".repeat(256)]), "context of 256"),
    ] {
        rig.post(TEXT, json!({"prompt": prompt, "stream": true})).await.fails(400, words);
    }
    rig.post(CHAT, json!({"messages": []})).await.fails(400, "no messages");
    for body in [saying(json!("a".repeat(253))), saying(json!("a".repeat(1 << 20)))] {
        let error = rig.post(CHAT, body).await.fails(400, "context of 256");
        assert_eq!(error["code"], "context_length_exceeded");
    }
    assert_eq!(rig.seen().requests, []);
}

#[tokio::test]
async fn what_would_change_the_answer_is_refused_and_what_would_not_is_taken() {
    let rig = Rig::new();
    let tiny = json!([{"type": "image_url", "image_url": {"url": "data:,", "detail": "tiny"}}]);
    for (more, param) in [
        (json!({"tools": [{"type": "custom", "custom": {}}]}), "tools[0].type"),
        (json!({"functions": [{"name": "f"}]}), "functions"),
        (json!({"tool_choice": "always"}), "tool_choice"),
        (json!({"response_format": {"type": "yaml"}}), "response_format.type"),
        (json!({"echo": true}), "echo"),
        (json!({"suffix": "."}), "suffix"),
        (json!({"best_of": 3}), "best_of"),
        (json!({"use_beam_search": true}), "use_beam_search"),
        (json!({"add_generation_prompt": false}), "add_generation_prompt"),
        (json!({"temprature": 0}), "temprature"),
        (json!({"prompt": "hi"}), "prompt"),
        (json!({"stream_options": {"chunk": 4}}), "stream_options.chunk"),
        (saying(json!([{"type": "input_audio"}])), "messages[0].content[0].type"),
        (saying(tiny), "messages[0].content[0].image_url.detail"),
    ] {
        let error = rig.post(CHAT, hello(more)).await.fails(400, param);
        assert_eq!(
            (&error["param"], &error["code"]),
            (&json!(param), &json!("unsupported_parameter"))
        );
    }

    let sent_back = json!({"role": "assistant", "content": null, "refusal": "", "tool_calls": [],
        "name": "", "id": "m1", "status": "completed", "parsed": {"a": 1}, "annotations": [],
        "cache_control": {"type": "ephemeral"}});
    let idle = json!({
        "messages": [sent_back], "tools": [], "tool_choice": "auto", "echo": false, "best_of": 1,
        "response_format": {"type": "text"}, "store": true, "metadata": {"a": "b"}, "audio": null,
        "logit_bias": {}, "stop": null, "logprobs": false, "top_logprobs": 0,
        "verbosity": "medium", "use_beam_search": false, "length_penalty": 1.0, "bad_words": [],
        "early_stopping": false, "chat_template_kwargs": {}, "return_token_ids": false,
        "spaces_between_special_tokens": true, "request_id": "r1", "num_keep": 4,
    });
    let reply = rig.post(CHAT, with(idle, json!({"max_tokens": 2}))).await.json();
    assert_eq!(reply["choices"][0]["message"]["content"], "ab");

    let idle =
        json!({"prompt": "x", "logprobs": false, "top_logprobs": 0, "min_tokens": 1, "stop": ""});
    let choice = rig.post(TEXT, idle).await.json()["choices"][0].take();
    assert_eq!((&choice["text"], &choice["logprobs"]), (&json!("yz"), &Value::Null));
}

#[tokio::test]
async fn every_fault_of_a_body_is_named_at_once_up_to_a_limit() {
    let rig = Rig::new();
    let parts = json!([{"type": "text", "text": "hi", "bold": true}, {"type": "file", "file": {}}]);
    let body = json!({
        "messages": [{"role": "user", "content": parts, "mood": "calm"}], "suffix": ".", "n": 0,
        "tools": [{"type": "function", "function": {"name": "f", "cost": 1}}], "temprature": 0,
    });
    let error = rig.post(CHAT, body).await.fails(400, "`n` must be");
    let faults = error["message"].as_str().unwrap().split("; ");
    let mut named: Vec<_> = faults.map(|fault| fault.split('`').nth(1).unwrap()).collect();
    named.sort_unstable();
    let deep = ["messages[0].content[0].bold", "messages[0].content[1].type", "messages[0].mood"];
    assert_eq!(
        named,
        [&deep[..], &["n", "suffix", "temprature", "tools[0].function.cost"]].concat()
    );

    let unknown = |count| hello((0..count).map(|n| (format!("{n:0>999}"), 1)).collect());
    for (count, has_more) in [(32, false), (33, true), (5000, true)] {
        let error = rig.post(CHAT, unknown(count)).await.fails(400, "is not supported");
        let message = error["message"].as_str().unwrap();
        assert_eq!(message.matches("is not supported").count(), 32);
        assert_eq!((message.ends_with("; and more"), message.len() < 8000), (has_more, true));
    }
}

#[tokio::test]
async fn no_url_is_fetched_and_no_path_is_opened() {
    let (rig, listener) = (Rig::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    listener.set_nonblocking(true).unwrap();
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/cases/red-circle.png");
    let ours = format!("http://{}/a.png", listener.local_addr().unwrap());
    for url in [&ours, &format!("file://{path}"), path] {
        let refusal = "this server fetches nothing";
        rig.post(CHAT, showing(url)).await.fails(400, refusal);
        let input = saying(json!([{"type": "input_image", "image_url": url}]))["messages"].take();
        rig.post(RESPONSES, json!({"input": input})).await.fails(400, refusal);
        let block = json!({"type": "image", "source": {"type": "url", "url": url}});
        rig.post(MESSAGES, saying(json!([block]))).await.fails_as(
            400,
            "invalid_request_error",
            refusal,
        );
    }
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    rig.post(CHAT, showing("data:image/png;base64,AAAA")).await.fails(400, "takes no pictures");
}

#[tokio::test]
async fn what_is_not_a_request_gets_an_error_in_the_same_shape() {
    let rig = Rig::new();
    for body in [&b""[..], b"{\"prompt\": \"a\"", b"{} {}", b"\"\xff\"", b"\"\\ud83", b"\"\\"] {
        rig.send(post(TEXT, body)).await.fails(400, "the body is not JSON");
    }
    rig.send(post(TEXT, "[]")).await.fails(400, "must be a JSON object");
    let mut zipped = post(TEXT, "{}");
    zipped.headers_mut().insert("content-encoding", "gzip".parse().unwrap());
    rig.send(zipped).await.fails(415, "compressed");
    rig.get(CHAT).await.fails(405, "takes no GET");

    let other = rig.post(CHAT, hello(json!({"model": "é".repeat(9999)}))).await;
    assert_eq!(other.fails(404, "this server has `acme/abc`")["code"], "model_not_found");
    assert!(other.text.len() < 400);
    rig.get("/v1/models/gpt").await.fails(404, "no model `gpt`");
}
