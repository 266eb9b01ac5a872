//! Keys, the host's hook, and what policies get to read.

use std::time::Duration;

use axum::body::Body;
use axum::http::Request;
use laneway_server::{ApiError, Caller};
use serde_json::{Value, json};

use crate::rig::{CHAT, Reply, Rig, TEXT, hello, with};

fn pushy() -> Value {
    hello(json!({
        "max_tokens": 1, "user": "mallory", "priority": 9, "labels": {"plan": "pro", "app": "x"},
        "first_token_target_ms": 250, "per_token_target_ms": 12.5, "timeout_ms": 600_000,
    }))
}

async fn post_as(rig: &Rig, authorization: &str, body: Value) -> Reply {
    let request = Request::post(CHAT).header("authorization", authorization);
    rig.send(request.body(Body::from(body.to_string())).unwrap()).await
}

/// The `Authorization` header names the tenant.
fn by_header(caller: fn() -> Caller) -> Rig {
    Rig::with(|server| {
        server.identify(move |request| {
            let name = request.headers.get("authorization").and_then(|name| name.to_str().ok());
            let name = name.ok_or_else(|| ApiError::unauthorized("sign in first"))?;
            Ok(caller().tenant(name).label("plan", "free"))
        })
    })
}

#[tokio::test]
async fn without_a_hook_the_body_says_what_policies_read() {
    let rig = Rig::new();
    rig.post(CHAT, with(pushy(), json!({"conversation": "c", "cache_salt": "s"}))).await.json();
    let it = rig.last_request();
    assert_eq!(
        (it.tenant.as_deref(), it.priority, &*it.labels["plan"]),
        (Some("mallory"), 9, "pro")
    );
    assert_eq!(
        [it.first_token_target, it.per_token_target, it.timeout],
        [250_000, 12_500, 600_000_000].map(|micros| Some(Duration::from_micros(micros)))
    );
    assert_eq!((it.conversation.as_deref(), it.cache_salt.as_deref()), (Some("c"), Some("s")));
}

#[tokio::test]
async fn with_a_hook_a_caller_cannot_jump_the_queue() {
    let rig = by_header(Caller::new);
    post_as(&rig, "acme", pushy()).await.json();
    let it = rig.last_request();
    assert_eq!((it.tenant.as_deref(), it.priority), (Some("acme"), 0));
    assert_eq!(it.labels, [("plan".into(), "free".into())].into());
    assert_eq!([it.first_token_target, it.per_token_target, it.timeout], [None; 3]);

    rig.post(CHAT, pushy()).await.fails(401, "sign in first");
    rig.get("/v1/models").await.fails(401, "sign in first");
}

#[tokio::test]
async fn a_trusted_caller_sets_only_what_the_hook_does_not() {
    let rig = by_header(Caller::trusted);
    post_as(&rig, "acme", pushy()).await.json();
    let it = rig.last_request();
    assert_eq!((it.tenant.as_deref(), it.priority), (Some("acme"), 9));
    assert_eq!((&*it.labels["plan"], &*it.labels["app"]), ("free", "x"));
}

#[tokio::test]
async fn tenants_from_the_hook_share_no_cache_and_no_conversation() {
    let rig = by_header(Caller::new);
    let names = async |tenant, name: Value| {
        let more = json!({"max_tokens": 1, "cache_salt": name, "conversation": name});
        post_as(&rig, tenant, hello(more)).await.json();
        (rig.last_request().cache_salt, rig.last_request().conversation)
    };
    assert_eq!(names("a", json!("c")).await, names("a", json!("c")).await);
    assert_ne!(names("a", json!(null)).await.0, names("b", json!(null)).await.0);
    let (one, other) = (names("a", json!("b:c")).await, names("a:b", json!("c")).await);
    assert!(one.0 != other.0 && one.1 != other.1);
}

#[tokio::test]
async fn the_key_guards_the_api_and_not_the_probes() {
    let rig = Rig::with(|server| server.api_key("sesame"));
    for right in ["Bearer sesame", "bearer  sesame"] {
        post_as(&rig, right, hello(json!({}))).await.json();
    }
    for wrong in ["Bearer sesam", "Bearer sesame1", "Bearer ", "Basic sesame", "sesame"] {
        let reply = post_as(&rig, wrong, hello(json!({}))).await;
        assert_eq!(reply.fails(401, "API key")["code"], "invalid_api_key");
        assert_eq!(reply.headers["www-authenticate"], "Bearer");
    }
    rig.post(TEXT, json!({"prompt": "a"})).await.fails(401, "Bearer KEY");
    rig.get("/v1/models").await.fails(401, "Bearer KEY");
    rig.get("/v1/models/other").await.fails(401, "Bearer KEY");
    assert_eq!((rig.get("/health").await.status, rig.get("/metrics").await.status), (200, 200));
}
