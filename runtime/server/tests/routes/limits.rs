//! Each stated limit, just within it and just past it.

use std::convert::Infallible;

use axum::body::Body;
use futures::stream;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::disconnects::Listening;
use crate::rig::{CHAT, Rig, TEXT, post, promptly, with};

const TINY: &str = r#"{"prompt": "a", "max_tokens": 1}"#;

fn named(count: usize, value: Value) -> Value {
    (0..count).map(|name| (name.to_string(), value.clone())).collect()
}

#[tokio::test]
async fn fields_are_taken_up_to_their_limits() {
    let rig = Rig::new();
    type Make = fn(usize) -> Value;
    let limits: [(usize, &str, Make); 11] = [
        (64, "stop strings", |n| json!({"stop": vec!["."; n]})),
        (1024, "bytes", |n| json!({"stop": ".".repeat(n)})),
        (1024, "bytes", |n| json!({"user": ".".repeat(n)})),
        (1024, "bytes", |n| json!({"labels": {".".repeat(n): ""}})),
        (64, "labels", |n| json!({"labels": named(n, json!(""))})),
        (256, "stop tokens", |n| json!({"stop_token_ids": vec![0; n]})),
        (128, "choices", |n| json!({"n": n})),
        (128, "choices", |n| json!({"prompt": vec!["a"; n]})),
        (128, "choices", |n| json!({"prompt": ["a", "b"], "n": n.div_ceil(2)})),
        (
            64,
            "levels of nesting",
            |n| json!({"metadata": (1..n).fold(json!(0), |it, _| json!([it]))}),
        ),
        (131_072, "JSON arrays and objects", |n| json!({"metadata": vec![json!([]); n - 2]})),
    ];
    for (most, things, make) in limits {
        let body = |count| with(serde_json::from_str(TINY).unwrap(), make(count));
        rig.post(TEXT, body(most)).await.json();
        rig.post(TEXT, body(most + 1)).await.fails(400, &format!("limit of {most} {things}"));
    }
}

/// The requests that are just within the limits are invalid in other ways. Their different errors
/// show that their number of messages, tools or biases was accepted.
#[tokio::test]
async fn messages_tools_and_biases_are_counted_before_they_are_read() {
    let rig = Rig::new();
    let chat = |count| json!({"messages": vec![0; count]});
    rig.post(CHAT, chat(16_384)).await.fails(400, "`messages[0]` must be an object");
    rig.post(CHAT, chat(16_385)).await.fails(400, "limit of 16384 messages");
    let tooled = |count| json!({"messages": [], "tools": vec![0; count]});
    rig.post(CHAT, tooled(1024)).await.fails(400, "`tools[0]` must be an object");
    rig.post(CHAT, tooled(1025)).await.fails(400, "limit of 1024 tools");
    let biased = |count| json!({"prompt": "a", "logit_bias": named(count, json!(1))});
    rig.post(TEXT, biased(4096)).await.fails(400, "ids are below 260");
    rig.post(TEXT, biased(4097)).await.fails(400, "limit of 4096 biases");
}

/// The context is 256 tokens. A chat of 256 parts is tokenised, so its error counts tokens. With
/// one part more it is refused sooner, and the error counts parts.
#[tokio::test]
async fn a_chat_of_more_parts_than_the_context_has_tokens_is_not_tokenised() {
    let rig = Rig::new();
    let message = |parts| json!({"role": "user", "content": vec![json!({"type": "text", "text": ""}); parts]});
    for (messages, words) in [
        (vec![message(256)], "a prompt of 258 tokens"),
        (vec![message(257)], "has 257 parts"),
        (vec![message(0); 257], "has 257 parts"),
    ] {
        let error = rig.post(CHAT, json!({"messages": messages})).await.fails(400, words);
        assert_eq!(error["code"], "context_length_exceeded");
    }
}

/// The JSON is left unclosed, so a parser that went past the limit would give a different error.
#[tokio::test]
async fn parsing_stops_where_a_limit_is_passed() {
    let rig = Rig::new();
    rig.send(post(TEXT, "[".repeat(1 << 20))).await.fails(400, "nesting at line 1 column 65");
    let ids = format!("[{}", "0,".repeat(1 << 22));
    rig.send(post(TEXT, ids)).await.fails(400, "limit of 2097152 JSON values");
}

#[tokio::test]
async fn a_body_is_taken_up_to_its_limit_whether_or_not_its_length_is_told() {
    let rig = Rig::with(|server| server.body_limit(100));
    let chunked = |text: String| Body::from_stream(stream::iter([Ok::<_, Infallible>(text)]));
    for body in [Body::from, chunked] {
        rig.send(post(TEXT, body(format!("{TINY:100}")))).await.json();
        rig.send(post(TEXT, body(format!("{TINY:101}")))).await.fails(413, "limit of 100 bytes");
    }
}

#[tokio::test]
async fn a_body_past_64_mib_is_refused_from_its_header() {
    let rig = Rig::new();
    let server = Listening::new(&rig).await;
    for (length, status) in [(64 << 20, b"HTTP/1.1 100"), ((64 << 20) + 1, b"HTTP/1.1 413")] {
        let mut connection = server.begin(length, "Expect: 100-continue\r\n").await;
        let mut start = [0; 12];
        promptly(connection.read_exact(&mut start)).await.unwrap();
        assert_eq!(&start, status);
    }
}

#[tokio::test]
async fn a_client_that_sends_all_before_it_reads_still_gets_the_error() {
    for (key, status) in [("sesame", b"HTTP/1.1 413"), ("wrong", b"HTTP/1.1 401")] {
        let rig = Rig::with(|server| server.body_limit(100).api_key("sesame"));
        let (server, body) = (Listening::new(&rig).await, vec![b' '; 32 << 20]);
        let mut connection =
            server.begin(body.len(), &format!("Authorization: Bearer {key}\r\n")).await;
        let mut start = [0; 12];
        promptly(connection.write_all(&body)).await.unwrap();
        promptly(connection.read_exact(&mut start)).await.unwrap();
        assert_eq!(&start, status);
    }
}

#[tokio::test]
async fn a_reply_that_is_held_whole_has_a_limit_and_a_stream_has_none() {
    let rig = Rig::with(|server| server.reply_limit(404));
    let ask =
        |more| rig.post(TEXT, with(json!({"prompt": "a", "logprobs": 1, "max_tokens": 3}), more));
    // Each token adds a letter, its own log-probability and one alternative to the reply's size.
    assert_eq!(ask(json!({"max_tokens": 2})).await.status, 200);
    let refused = ask(json!({})).await;
    assert!(refused.status == 400 && refused.text.contains("reply_too_large"), "{refused:?}");
    assert_eq!(ask(json!({"logprobs": null})).await.status, 200);
    assert!(ask(json!({"stream": true})).await.text.contains(r#""finish_reason":"length""#));
}
