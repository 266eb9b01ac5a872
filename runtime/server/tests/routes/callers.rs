//! API keys, the `identify` hook, and which request fields reach the policy.

use std::collections::HashSet;
use std::time::Duration;

use axum::body::Body;
use axum::http::Request;
use laneway_core::Settings;
use laneway_engine::Builder;
use laneway_server::{ApiError, Caller};
use serde_json::{Value, json};

use crate::rig::{CHAT, Reply, Rig, TEXT, hello, with};

pub fn pushy() -> Value {
    hello(json!({
        "max_tokens": 1, "user": "mallory", "priority": 9, "labels": {"plan": "pro", "app": "x"},
        "first_token_target_ms": 250, "per_token_target_ms": 12.5, "timeout_ms": 600_000,
    }))
}

pub async fn post_as(rig: &Rig, authorization: &str, body: Value) -> Reply {
    let request = Request::post(CHAT).header("authorization", authorization);
    rig.send(request.body(Body::from(body.to_string())).unwrap()).await
}

/// A server whose hook takes the tenant from the `Authorization` header.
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

/// Sends every combination of a tenant and a body, and counts the distinct cache scopes.
async fn cache_scopes(rig: &Rig) -> usize {
    let mut scopes = HashSet::new();
    let forged = r#"(Some("ann"), None)"#;
    let bodies =
        [json!({}), json!({"user": "ann"}), json!({"user": "bob"}), json!({"cache_salt": forged})];
    for tenant in ["a", "b", "a"] {
        for more in &bodies {
            post_as(rig, tenant, hello(with(json!({"max_tokens": 1}), more.clone()))).await.json();
            scopes.insert(rig.engine.settings().cache_scope(&rig.last_request()));
        }
    }
    scopes.len()
}

#[tokio::test]
async fn neither_tenants_nor_their_users_share_a_cache_unless_the_operator_says_so() {
    assert_eq!(cache_scopes(&Rig::new()).await, 4);
    assert_eq!(cache_scopes(&by_header(Caller::new)).await, 8);
    assert_eq!(cache_scopes(&by_header(Caller::trusted)).await, 8);

    let sharing = |engine: Builder| engine.settings(Settings::default().share_cache(true));
    let rig = Rig::gated(1, sharing, |server| server.identify(|_| Ok(Caller::new().tenant("a"))));
    rig.gate.close();
    assert_eq!(cache_scopes(&rig).await, 2, "only the salt divides the cache");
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
