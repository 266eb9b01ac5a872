//! Each reply has an id, and each request is counted by its route and its status.

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderValue, Request};
use serde_json::json;
use tower::ServiceExt;

use crate::rig::{CHAT, Rig, hello};

/// The id of the reply to a request that sent this one.
async fn id_for(rig: &Rig, sent: &[u8]) -> String {
    let request =
        Request::get("/v1/models").header("x-request-id", HeaderValue::from_bytes(sent).unwrap());
    let headers = rig.send(request.body(Body::empty()).unwrap()).await.headers;
    assert_eq!(headers["request-id"], headers["x-request-id"]);
    headers["x-request-id"].to_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_callers_id_is_kept_only_if_it_is_short_and_plain() {
    let rig = Rig::new();
    for kept in ["7f3a-01", "Root=1-67;Parent=\"x\"", &"a".repeat(128)] {
        assert_eq!(id_for(&rig, kept.as_bytes()).await, kept);
    }
    let mut made = Vec::new();
    for replaced in [&b""[..], b"a status=200", b"a\tb", b"\xc2\x9b2J", &[b'a'; 129]] {
        let id = id_for(&rig, replaced).await;
        assert!(id.starts_with("req_") && id.len() == 36 && !made.contains(&id), "{id}");
        made.push(id);
    }
}

#[tokio::test]
async fn streams_and_errors_have_an_id_too() {
    let rig = Rig::new();
    let stream = rig.post(CHAT, hello(json!({"stream": true}))).await;
    let (refused, wrong_method) = (rig.post(CHAT, json!({})).await, rig.get(CHAT).await);
    assert_eq!([stream.status, refused.status, wrong_method.status], [200, 400, 405]);
    assert!([stream, refused, wrong_method].iter().all(|it| it.headers.contains_key("request-id")));
}

#[tokio::test]
async fn counts_are_by_the_routes_pattern_so_that_callers_cannot_add_series() {
    let rig = Rig::new();
    for name in ["a", "b", "c%22%0A"] {
        assert_eq!(rig.get(&format!("/v1/models/{name}")).await.status, 404);
    }
    rig.post(CHAT, hello(json!({"stream": true}))).await.events();
    let text = rig.get("/metrics").await.text;
    let counts = text.lines().filter_map(|line| line.strip_prefix("laneway_http_requests_total"));
    let mut counts = Vec::from_iter(counts);
    counts.sort();
    assert_eq!(
        counts,
        [
            r#"{route="/v1/chat/completions",status="200"} 1"#,
            r#"{route="/v1/models/{*laneway_model}",status="404"} 3"#,
        ]
    );
}

#[tokio::test]
async fn the_other_requests_of_an_app_that_mounts_the_routes_are_left_alone() {
    let rig = Rig::new();
    let app = Router::new().nest("/llm", rig.app.clone()).merge(rig.app.clone());
    for (path, has_id) in [("/llm/v1/models", true), ("/v1/models", true), ("/missing", false)] {
        let response = app.clone().oneshot(Request::get(path).body(Body::empty()).unwrap());
        assert_eq!(response.await.unwrap().headers().contains_key("request-id"), has_id, "{path}");
    }
}
