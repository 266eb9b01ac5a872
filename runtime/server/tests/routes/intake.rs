//! Requests that are still being received: their memory, their timeouts, and what a drain does to
//! them.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, Bytes as Chunk};
use futures::channel::oneshot;
use futures::{StreamExt, stream};
use laneway_core::{Bytes, Ending, Failure};
use laneway_engine::Shutdown;
use serde_json::json;
use tower::ServiceExt;

use crate::rig::{Reply, Rig, TEXT, greedy, post, promptly, with};

const MIB: usize = 1 << 20;

fn with_budget(mebibytes: usize) -> Rig {
    let budget = Bytes::of(mebibytes * MIB);
    let rig = Rig::gated(1, |engine| engine.request_memory(budget), |server| server);
    rig.gate.close();
    rig
}

/// Sends all of `body` but leaves the upload open. The returned sender finishes it.
async fn upload(
    rig: &Rig,
    body: String,
) -> (impl Future<Output = Reply> + use<>, oneshot::Sender<()>) {
    let ((taken, was_taken), (end, ended)) = (oneshot::channel(), oneshot::channel());
    let rest = stream::once(async move {
        taken.send(()).unwrap();
        ended.await.map(|()| Chunk::new())
    });
    let reply =
        rig.send(post(TEXT, Body::from_stream(stream::iter([Ok(body.into())]).chain(rest))));
    promptly(was_taken).await.unwrap();
    (reply, end)
}

fn padded(bytes: usize) -> String {
    greedy(json!({"prompt": "x"})).to_string() + &" ".repeat(bytes)
}

#[tokio::test]
async fn large_bodies_share_the_budget_and_leave_room_for_a_short_request() {
    let (rig, mut uploads) = (with_budget(16), Vec::new());
    for _ in 0..7 {
        uploads.push(upload(&rig, padded(2 * MIB)).await);
    }
    let refused = rig.send(post(TEXT, padded(2 * MIB))).await;
    assert_eq!(refused.fails(503, "16.0 MiB that is set aside")["code"], "overloaded");
    rig.send(post(TEXT, padded(0))).await.json();

    drop(uploads.drain(2..));
    for (reply, end) in uploads {
        end.send(()).unwrap();
        reply.await.json();
    }
    assert_eq!(rig.engine.report().request_memory, Bytes::ZERO);
}

#[tokio::test]
async fn a_body_whose_tree_could_never_fit_is_refused_before_it_is_parsed() {
    // The JSON is left unclosed, so the error would differ if it had been parsed.
    let ids = format!(r#"{{"prompt": [{}"#, "0,".repeat(MIB / 2));
    let refused = with_budget(16).send(post(TEXT, ids)).await;
    assert_eq!(refused.fails(413, "one request may take 12.0 MiB")["code"], "request_too_large");
}

#[tokio::test]
async fn a_whole_reply_is_charged_until_it_has_been_sent() {
    let rig = with_budget(16);
    let body = greedy(json!({"prompt": "a", "n": 128, "logprobs": 64})).to_string();
    rig.send(post(TEXT, body)).await.fails(413, "one request may take");

    let body = greedy(json!({"prompt": "a", "n": 8, "logprobs": 64})).to_string();
    let unsent = promptly(rig.app.clone().oneshot(post(TEXT, body))).await.unwrap();
    let charged = rig.engine.report().request_memory;
    let length = Reply::of(unsent).await.text.len();
    assert!(length > 100_000 && charged >= Bytes::of(length), "{length} for {charged}");
    assert_eq!(rig.engine.report().request_memory, Bytes::ZERO);
}

#[tokio::test]
async fn the_clock_and_the_gauges_start_at_the_first_byte() {
    let rig = with_budget(16);
    let body = greedy(json!({"prompt": "x", "timeout_ms": 50})).to_string();
    let (reply, end) = upload(&rig, body).await;
    let text = rig.get("/metrics").await.text;
    for gauge in ["vllm:num_requests_waiting", "laneway_requests_waiting"] {
        assert!(text.lines().any(|it| it.starts_with(gauge) && it.ends_with("} 1")), "{text}");
    }
    tokio::time::sleep(Duration::from_millis(60)).await;
    end.send(()).unwrap();
    reply.await.fails(408, "timeout of 50ms");
    assert_eq!(rig.engine.report().waiting, 0);
}

#[tokio::test]
async fn a_request_that_came_before_a_drain_finishes() {
    let rig = with_budget(16);
    let (reply, end) = upload(&rig, padded(0)).await;
    rig.engine.shutdown(Shutdown::Drain);
    rig.send(post(TEXT, padded(0))).await.fails(503, "draining");
    end.send(()).unwrap();
    assert_eq!(reply.await.json()["choices"][0]["text"], "yz");
    promptly(rig.engine.stopped()).await;
}

#[tokio::test]
async fn an_abort_reaches_a_request_whose_body_is_still_coming() {
    let rig = with_budget(16);
    let (reply, _end) = upload(&rig, padded(0)).await;
    rig.engine.shutdown(Shutdown::Abort);
    assert_eq!(reply.await.fails(503, "shut down")["code"], "shutting_down");
}

#[tokio::test(start_paused = true)]
async fn a_body_that_only_trickles_is_given_up() {
    let rig = with_budget(16);
    let drip = stream::repeat(()).then(async |()| {
        tokio::time::sleep(Duration::from_secs(25)).await;
        Ok::<_, Infallible>(" ")
    });
    rig.send(post(TEXT, Body::from_stream(drip))).await.fails(408, "stopped coming");
}

#[tokio::test]
async fn streams_that_nobody_reads_are_dropped_and_free_their_places() {
    let timeout = Duration::from_millis(20);
    let rig = Rig::gated(2, |it| it.queue(6).buffer(1), |server| server.stall_timeout(timeout));
    rig.gate.close();
    let (body, mut unread) = (greedy(json!({"prompt": "a"})), Vec::new());
    for _ in 0..8 {
        let request = post(TEXT, with(body.clone(), json!({"stream": true})).to_string());
        unread.push(promptly(rig.app.clone().oneshot(request)).await.unwrap());
    }
    rig.until(|seen| seen.endings.len() == 8).await;
    assert_eq!(rig.seen().endings, vec![Ending::Failed(Failure::Unread(timeout)); 8]);
    rig.post(TEXT, json!({"prompt": "x", "max_tokens": 1, "n": 8})).await.json();
    let events = promptly(Reply::of(unread.remove(0))).await.events();
    assert_eq!(events.last().unwrap()["error"]["code"], "stream_not_read");
}
