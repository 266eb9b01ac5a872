//! Overload, faults and shutdown, and what `/health` and `/metrics` say meanwhile.

use std::time::Duration;

use futures::StreamExt;
use laneway_engine::Shutdown;
use laneway_server::Server;
use serde_json::json;
use tower::ServiceExt;

use crate::rig::{CHAT, MESSAGES, RESPONSES, Reply, Rig, TEXT, hello, post, promptly};

/// Fills the only slot with a stream that has had a token, and then queues a second request.
async fn busy(
    rig: &Rig,
) -> (impl Future<Output = Reply> + use<>, impl Future<Output = Reply> + use<>) {
    let body = json!({"prompt": "w", "stream": true, "temperature": 0}).to_string();
    let requests = rig.seen().requests.len() + 2;
    rig.gate.add_permits(1);
    let stream = promptly(rig.app.clone().oneshot(post(TEXT, body))).await.unwrap();
    let waiter = rig.post(TEXT, json!({"prompt": "x"}));
    // The engine's report also counts as waiting a request that is still being tokenised, so wait
    // for the request's `Event::Arrived` too.
    rig.until(|seen| seen.calls == 2 && seen.requests.len() == requests).await;
    rig.until(|_| rig.engine.report().waiting == 1).await;
    (promptly(Reply::of(stream)), waiter)
}

fn one_slot() -> Rig {
    Rig::gated(1, |engine| engine.queue(1), |server| server)
}

#[tokio::test]
async fn a_full_queue_is_a_429_and_the_server_is_still_healthy() {
    let rig = one_slot();
    let (stream, waiter) = busy(&rig).await;
    let full = rig.post(TEXT, json!({"prompt": "a", "stream": true})).await;
    assert_eq!(full.fails(429, "the queue is full")["code"], "queue_full");
    assert_eq!(rig.get("/health").await.json(), json!({"status": "serving"}));
    rig.gate.close();
    assert_eq!(stream.await.events().len(), 4);
    assert_eq!(waiter.await.json()["choices"][0]["text"], "yz");
}

#[tokio::test]
async fn choices_start_together_or_not_at_all() {
    let rig = one_slot();
    rig.post(TEXT, json!({"prompt": "a", "n": 3})).await.fails(400, "slots and the queue hold 2");
    // A request that fails after reserving places in the queue gives them back too.
    rig.post(TEXT, json!({"prompt": "", "n": 2})).await.fails(400, "the prompt is empty");
    rig.gate.close();
    rig.post(TEXT, json!({"prompt": "x", "n": 2})).await.json();
    assert_eq!(rig.seen().requests.len(), 2);
}

#[tokio::test]
async fn a_full_queue_is_found_before_the_prompt_is_made_and_is_counted() {
    let rig = Rig::gated(1, |engine| engine.queue(1).name("e"), |server| server);
    let _busy = busy(&rig).await;
    // Building this prompt would give a 400, so a 429 shows that the request was refused before its
    // prompt was built.
    rig.post(CHAT, json!({"messages": []})).await.fails(429, "the queue is full");
    let text = rig.get("/metrics").await.text;
    let refused = text.lines().find(|line| line.contains(r#"ending="refused""#));
    assert!(refused.is_some_and(|line| line.ends_with("} 1")), "{text}");
}

#[tokio::test]
async fn a_policys_refusal_is_a_429_even_for_a_stream() {
    let policy = laneway_policies::parse("queue_limit(1)").unwrap();
    let rig = Rig::gated(1, |engine| engine.policy(policy), |server| server);
    let _busy = busy(&rig).await;
    let refused = rig.post(TEXT, json!({"prompt": "a", "stream": true})).await;
    assert_eq!(refused.fails(429, "queue_limit(1)")["code"], "refused_by_policy");
}

#[tokio::test]
async fn a_stream_that_waits_long_is_kept_alive() {
    let eager = |server: Server| server.keep_alive(Duration::from_millis(1));
    let rig = Rig::gated(1, |engine| engine, eager);
    let body = json!({"prompt": "y", "stream": true, "temperature": 0}).to_string();
    let response = promptly(rig.app.clone().oneshot(post(TEXT, body))).await.unwrap();
    let mut chunks = response.into_body().into_data_stream().map(Result::unwrap);
    assert_eq!(promptly(chunks.next()).await.unwrap(), ":\n\n");
    rig.gate.close();
    let rest = String::from_utf8(promptly(chunks.collect::<Vec<_>>()).await.concat()).unwrap();
    assert!(rest.contains(r#""text":"z""#) && rest.ends_with("[DONE]\n\n"), "{rest}");
}

#[tokio::test]
async fn a_timeout_is_a_408_that_is_not_to_be_retried() {
    let rig = one_slot();
    let reply = rig.post(TEXT, json!({"prompt": "a", "timeout_ms": 1})).await;
    assert_eq!(reply.fails(408, "timeout of 1ms")["code"], "timeout");
    assert_eq!(reply.headers["x-should-retry"], "false");
}

#[tokio::test]
async fn a_stream_that_waits_long_opens_before_its_first_token() {
    let eager = |server: Server| server.keep_alive(Duration::from_millis(1));
    let rig = Rig::gated(2, |engine| engine, eager);
    for (path, body, name) in [
        (RESPONSES, json!({"input": "hi", "stream": true}), "response.created"),
        (MESSAGES, hello(json!({"stream": true})), "message_start"),
    ] {
        let request = post(path, body.to_string());
        let response = promptly(rig.app.clone().oneshot(request)).await.unwrap();
        let first =
            promptly(response.into_body().into_data_stream().next()).await.unwrap().unwrap();
        assert!(first.starts_with(format!("event: {name}\n").as_bytes()), "{first:?}");
    }
}

#[tokio::test]
async fn a_failed_step_is_a_500_for_its_request_alone() {
    let rig = Rig::new();
    let (bad, good) = (json!({"prompt": "!"}), json!({"prompt": "x"}));
    let (bad, good) = (rig.post(TEXT, bad), rig.post(TEXT, good));
    assert_eq!(bad.await.fails(500, "a bad row")["type"], "server_error");
    assert_eq!(good.await.json()["choices"][0]["text"], "yz");
    assert_eq!(rig.get("/health").await.status, 200);
}

#[tokio::test]
async fn a_lost_device_fails_every_waiter_and_health_says_so() {
    let rig = one_slot();
    // The bias makes the stream's first token `#`, which makes the test model lose its device.
    let body = json!({"prompt": "a", "stream": true, "logit_bias": {"35": 100}});
    let stream = rig.post(TEXT, body);
    rig.until(|seen| seen.calls == 1).await;
    let waiter = rig.post(TEXT, json!({"prompt": "x"}));
    rig.until(|seen| seen.requests.len() == 2).await;
    rig.gate.close();

    let events = stream.await.events();
    assert_eq!((events.len(), &events[1]["error"]["code"]), (2, &json!("engine_lost")));
    waiter.await.fails(503, "fell off the bus");
    assert_eq!(rig.get("/health").await.fails(503, "fell off the bus")["code"], "engine_lost");
    rig.post(TEXT, json!({"prompt": "x"})).await.fails(503, "fell off the bus");
}

#[tokio::test]
async fn a_dropped_driver_fails_every_waiter_and_health_says_so() {
    let rig = one_slot();
    let (stream, waiter) = busy(&rig).await;
    rig.driver.abort();
    assert_eq!(stream.await.events()[1]["error"]["code"], "engine_lost");
    waiter.await.fails(503, "driver");
    rig.get("/health").await.fails(503, "driver");
    assert!(rig.get("/metrics").await.text.contains("running{model_name=\"acme/abc\"} 0\n"));
}

#[tokio::test]
async fn a_drain_finishes_what_it_has_and_takes_no_more() {
    let rig = one_slot();
    let (stream, waiter) = busy(&rig).await;
    rig.engine.shutdown(Shutdown::Drain);
    rig.get("/health").await.fails(503, "draining");
    rig.post(TEXT, json!({"prompt": "a"})).await.fails(503, "draining");
    rig.gate.close();
    assert_eq!(stream.await.events()[3]["choices"][0]["finish_reason"], "stop");
    assert_eq!(waiter.await.json()["choices"][0]["text"], "yz");
}

#[tokio::test]
async fn an_abort_tells_every_client() {
    let rig = one_slot();
    let (stream, waiter) = busy(&rig).await;
    rig.engine.shutdown(Shutdown::Abort);
    assert_eq!(stream.await.events()[1]["error"]["code"], "shutting_down");
    waiter.await.fails(503, "shut down");
}

#[tokio::test]
async fn the_gateways_gauges_follow_the_load_beside_the_engines_metrics() {
    let rig = Rig::gated(1, |engine| engine.name("e"), |server| server);
    let _busy = busy(&rig).await;
    let _third = rig.post(TEXT, json!({"prompt": "x"}));
    rig.until(|_| rig.engine.report().waiting == 2).await;
    let text = rig.get("/metrics").await.text;
    for line in [
        "# TYPE vllm:num_requests_waiting gauge",
        r#"vllm:num_requests_waiting{model_name="acme/abc"} 2"#,
        r#"vllm:num_requests_running{model_name="acme/abc"} 1"#,
        r#"vllm:kv_cache_usage_perc{model_name="acme/abc"} 0.0625"#,
        r#"laneway_first_token_seconds_bucket{engine="e",le="+Inf"} 1"#,
    ] {
        assert!(text.lines().any(|it| it == line), "{line} in {text}");
    }
}
