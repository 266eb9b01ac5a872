//! What only `/v1/messages` and its count of tokens have.

use laneway_core::Bytes;
use laneway_engine::Shutdown;
use serde_json::{Value, json};

use crate::clients::{Client, question};
use crate::rig::{COUNT, MESSAGES, MODEL, Rig, hello, post, with};
use crate::script::{CONTEXT, Scripted, call, think};

const INVALID: &str = "invalid_request_error";

fn saying(text: String) -> Value {
    json!({"messages": [{"role": "user", "content": text}]})
}

#[tokio::test]
async fn a_message_has_its_blocks_and_says_why_it_stopped() {
    let model = Scripted::new();
    let body = hello(json!({"max_tokens": 9, "stop_sequences": ["?", "!!"]}));
    let reply = model.says("Yo!!!").post(MESSAGES, body).await.json();
    let expected = json!({
        "id": reply["id"], "type": "message", "role": "assistant", "model": MODEL,
        "content": [{"type": "text", "text": "Yo"}], "stop_reason": "stop_sequence",
        "stop_sequence": "!!", "usage": reply["usage"],
    });
    assert_eq!(reply, expected);
    assert_eq!(model.prompt(), "[user]hi[end][system]no thinking[end][assistant]");

    let full = with(saying("a".repeat(CONTEXT as usize - 20)), json!({"max_tokens": 9}));
    let reply = model.says("Too long to fit").post(MESSAGES, full).await.json();
    assert_eq!(reply["stop_reason"], "model_context_window_exceeded");
}

#[tokio::test]
async fn a_last_assistant_message_is_continued() {
    let model = Scripted::new();
    let ask =
        |prefill| json!({"messages": [question(), {"role": "assistant", "content": prefill}]});
    let reply = model.says(" dry.").post(MESSAGES, ask("It is")).await.json();
    assert_eq!(model.prompt(), "[user]Weather?[end][assistant]It is");
    assert_eq!(reply["content"], json!([{"type": "text", "text": " dry."}]));
    model.post(MESSAGES, ask("")).await.json();
    assert!(model.prompt().ends_with("Weather?[end][system]no thinking[end][assistant]"));
}

#[tokio::test]
async fn a_call_that_is_cut_short_is_not_one_to_run() {
    let (model, script) = (Scripted::new(), call("time", r#"{"city": "Oslo"}"#));
    let limit = json!({"max_tokens": script.find("lo").unwrap()});
    let body = with(Client::Messages.body(&[question()], true), limit);
    let reply = model.says(&script).post(MESSAGES, body).await.json();
    let turn = Client::Messages.turn(&reply);
    assert_eq!((&reply["stop_reason"], turn.calls.len()), (&json!("max_tokens"), 0));
    assert!(turn.text.ends_with(r#"{"city": "Os"#), "{reply}");
}

#[tokio::test]
async fn a_body_shaped_like_that_of_claude_code_is_taken() {
    let model = Scripted::new();
    let text = |text| json!({"type": "text", "text": text, "cache_control": {"type": "ephemeral"}});
    let body = json!({
        "model": MODEL, "max_tokens": 32_000, "stream": true, "tools": [],
        "system": [text("x-anthropic-billing-header: cch=1fdf3;"), text("Code."), text("Well.")],
        "metadata": {"user_id": "ann", "run": 7}, "thinking": {"type": "adaptive", "display": "summarized"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "messages": [
            {"role": "user", "content": [text("<reminder>"), text("Go")]},
            {"role": "assistant", "content": [
                {"type": "redacted_thinking", "data": "x"},
                {"type": "thinking", "thinking": "Hm.", "signature": "x"},
                {"type": "tool_use", "id": "c1", "name": "sh", "input": {"b": 1, "a": [2]}},
            ]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "c1", "content": [text("no")], "is_error": true},
                text("Again"),
            ]},
        ],
    });
    model.post("/v1/messages?beta=true", body).await.named_events();
    let turn = think("Hm.") + &call("sh", r#"{"b": 1, "a": [2]}"#);
    let opening = "[system]Code.\nWell.[end][user]<reminder>\nGo[end]";
    let ending = "[user]result: Error: no[end][user]Again[end][assistant]";
    assert_eq!(model.prompt(), format!("{opening}[assistant]{turn}[end]{ending}"));
    assert_eq!(model.last_request().tenant.as_deref(), Some("ann"));
}

#[tokio::test]
async fn tokens_are_counted_as_they_would_be_read_and_past_the_context() {
    let model = Scripted::new();
    let body = with(Client::Messages.body(&[question()], true), json!({"system": "Be brief."}));
    let count = model.post(COUNT, body.clone()).await.json();
    assert_eq!(
        (model.seen().requests.len(), model.engine.report().request_memory),
        (0, Bytes::ZERO)
    );
    model.post(MESSAGES, body).await.json();
    assert_eq!(count, json!({"input_tokens": model.last_request().prompt.len()}));

    let long = saying("a".repeat(2 * CONTEXT as usize));
    assert_eq!(model.post(COUNT, long.clone()).await.json()["input_tokens"], 2 * CONTEXT + 16);
    model.post(MESSAGES, long).await.fails_as(400, INVALID, "prompt is too long");

    let (text, context) = ("a ".repeat(100 * CONTEXT as usize), format!("context of {CONTEXT} "));
    model
        .post("/tokenize", json!({"prompt": text, "temperature": null}))
        .await
        .fails(400, &context);
    model.post(COUNT, saying(text)).await.fails_as(400, INVALID, &context);
}

#[tokio::test]
async fn what_only_anthropic_can_do_is_refused_by_name() {
    let model = Scripted::new();
    let document = json!([{"role": "user", "content": [{"type": "document", "source": {}}]}]);
    let edits = |edit| json!({"context_management": {"edits": [edit]}});
    for (more, words) in [
        (json!({"tools": [{"type": "web_search_20250305", "name": "w"}]}), "`web_search_20250305`"),
        (json!({"messages": document}), "`messages[0].content[0].type`"),
        (json!({"container": "c"}), "`container`"),
        (edits(json!({"type": "compact_20260112"})), "`compact_20260112`"),
        (edits(json!({"type": "clear_thinking_20251015"})), "edits[0].keep`"),
    ] {
        let error = model.post(MESSAGES, hello(more)).await.fails_as(400, INVALID, words);
        assert_eq!(error.get("details"), None);
    }
    let thread = hello(json!({"container": "c", "thread": {"type": "create"}}));
    let error = model.post(MESSAGES, thread).await.fails_as(400, INVALID, "`thread`");
    assert_eq!(error["details"], json!({"error_code": "thread_unsupported_request"}));
}

#[tokio::test]
async fn errors_have_anthropics_types_and_statuses() {
    let rig = Rig::with(|server| server.body_limit(200));
    for path in [MESSAGES, COUNT] {
        rig.send(post(path, "{")).await.fails_as(400, INVALID, "not JSON");
        rig.post(path, hello(json!({"model": "opus"}))).await.fails_as(
            404,
            "not_found_error",
            "opus",
        );
        rig.get(path).await.fails_as(405, INVALID, "takes no GET");
        rig.post(path, saying("a".repeat(200))).await.fails_as(413, "request_too_large", "limit");
    }
    let late = rig.post(MESSAGES, hello(json!({"timeout_ms": 1e-6}))).await;
    late.fails_as(408, "timeout_error", "timeout");
    rig.engine.shutdown(Shutdown::Drain);
    rig.post(MESSAGES, hello(json!({}))).await.fails_as(503, "api_error", "");

    let rig = Rig::gated(1, |it| it.queue(1).request_memory(Bytes(16 << 20)), |server| server);
    let _busy = [(); 2].map(|()| rig.post(MESSAGES, hello(json!({}))));
    rig.until(|seen| seen.requests.len() == 2).await;
    rig.post(MESSAGES, hello(json!({}))).await.fails_as(429, "rate_limit_error", "queue is full");
    let arrival = rig.engine.arrive();
    let _all: Vec<_> = std::iter::from_fn(|| arrival.try_charge(Bytes(64 << 10)).ok()).collect();
    let full = rig.post(MESSAGES, hello(json!({}))).await;
    full.fails_as(529, "overloaded_error", "set aside");
    assert_eq!(full.headers["retry-after"], "1");
}
