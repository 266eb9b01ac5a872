//! Requests with the headers that browsers add, and those of clients that are no browsers.

use serde_json::json;

use crate::rig::{CHAT, Rig, hello, post};

const ELSEWHERE: (&str, &str) = ("origin", "http://other.example");
const PLAIN: (&str, &str) = ("content-type", "text/plain;charset=UTF-8");
const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");

async fn status(rig: &Rig, headers: &[(&'static str, &str)]) -> u16 {
    let mut request = post(CHAT, hello(json!({"max_tokens": 1})).to_string());
    for &(name, value) in [("host", "llm.example:8000")].iter().chain(headers) {
        request.headers_mut().insert(name, value.parse().unwrap());
    }
    rig.send(request).await.status
}

#[tokio::test]
async fn what_another_site_can_send_unasked_is_refused() {
    let rig = Rig::new();
    for headers in [
        &[ELSEWHERE, PLAIN][..],
        &[ELSEWHERE, FORM],
        &[ELSEWHERE],
        &[ELSEWHERE, ("content-type", "multipart/form-data; boundary=x")],
        &[ELSEWHERE, ("content-type", "text/plain; application/json")],
        &[ELSEWHERE, PLAIN, ("authorization", "Basic YTpi")],
        &[("origin", "null"), PLAIN],
        &[("origin", "http://llm.example:9000"), PLAIN],
        &[("sec-fetch-site", "cross-site"), PLAIN],
        &[("sec-fetch-site", "same-site"), PLAIN],
    ] {
        assert_eq!(status(&rig, headers).await, 403, "{headers:?}");
    }
    assert_eq!(rig.seen().requests, []);
}

#[tokio::test]
async fn curl_the_hosts_own_pages_and_what_its_cors_layer_let_in_are_served() {
    let rig = Rig::new();
    for headers in [
        &[FORM][..],
        &[PLAIN],
        &[("origin", "http://llm.example:8000"), PLAIN],
        &[("origin", "https://proxy.example"), ("sec-fetch-site", "same-origin"), PLAIN],
        &[ELSEWHERE, ("content-type", "Application/JSON; charset=utf-8")],
        &[ELSEWHERE, PLAIN, ("authorization", "Bearer unused")],
    ] {
        assert_eq!(status(&rig, headers).await, 200, "{headers:?}");
    }
}
