//! What a browser sends and is told, when a page at another origin calls the routes.

use axum::body::Body;
use axum::http::Request;
use serde_json::json;

use crate::rig::{CHAT, Reply, Rig, hello};

const APP: &str = "https://app.example";
const ELSEWHERE: &str = "https://app.example.other.example";
const ALLOWED: &str = "access-control-allow-origin";

fn allowing(origin: &str) -> Rig {
    Rig::with(|server| server.allow_origins([origin.parse().unwrap()]))
}

async fn preflight(rig: &Rig, origin: &str) -> Reply {
    let request = Request::options(CHAT)
        .header("origin", origin)
        .header("access-control-request-method", "POST")
        .header("access-control-request-headers", "authorization,x-api-key,x-stainless-os");
    rig.send(request.body(Body::empty()).unwrap()).await
}

/// Posts plain text, as `fetch` does by default. That needs no preflight.
async fn fetch(rig: &Rig, origin: &str, key: Option<&str>) -> Reply {
    let request =
        Request::post(CHAT).header("origin", origin).header("sec-fetch-site", "cross-site");
    let request =
        key.iter().fold(request, |it, key| it.header("authorization", format!("Bearer {key}")));
    let body = hello(json!({"max_tokens": 1, "stream": true})).to_string();
    rig.send(request.header("content-type", "text/plain").body(body.into()).unwrap()).await
}

#[tokio::test]
async fn by_default_no_page_is_let_in() {
    let rig = Rig::new();
    let (asked, sent) = (preflight(&rig, APP).await, fetch(&rig, APP, None).await);
    assert_eq!((asked.status, sent.status), (405, 403));
    assert!(!asked.headers.contains_key(ALLOWED) && !sent.headers.contains_key(ALLOWED));
}

#[tokio::test]
async fn only_a_page_at_an_allowed_origin_is_served() {
    let rig = allowing("https://APP.example/");
    assert!(!preflight(&rig, ELSEWHERE).await.headers.contains_key(ALLOWED));
    let refused = fetch(&rig, ELSEWHERE, None).await;
    assert!(refused.status == 403 && !refused.headers.contains_key(ALLOWED));
    assert_eq!(rig.seen().requests, []);

    let served = fetch(&rig, APP, None).await;
    assert_eq!(served.events().len(), 1);
    assert_eq!(served.headers[ALLOWED], APP);
    assert!(served.headers["vary"].to_str().unwrap().contains("origin"));
    let readable = served.headers["access-control-expose-headers"].to_str().unwrap();
    assert!(readable.contains("x-request-id") && readable.contains("retry-after"), "{readable}");
}

#[tokio::test]
async fn a_preflight_needs_no_key_but_the_request_does_and_the_page_can_read_why() {
    for origin in [APP, "*"] {
        let rig = Rig::with(|it| it.api_key("sesame").allow_origins([origin.parse().unwrap()]));
        let asked = preflight(&rig, APP).await;
        assert_eq!((asked.status, asked.headers[ALLOWED].to_str().unwrap()), (200, APP));
        let headers = &asked.headers["access-control-allow-headers"];
        assert_eq!(headers, "authorization,x-api-key,x-stainless-os");
        assert!(!asked.headers.contains_key("access-control-allow-credentials"));
        for (key, status) in [(None, 401), (Some("wrong"), 401), (Some("sesame"), 200)] {
            let reply = fetch(&rig, APP, key).await;
            assert_eq!((reply.status, reply.headers[ALLOWED].to_str().unwrap()), (status, APP));
        }
    }
}
