//! Which callers `laneway serve` answers, how it schedules them, and whose cached prompts they
//! reuse.

use serde_json::{Value, json};

use crate::served::Server;
use crate::tiny::Tiny;

fn bearer(key: &str) -> String {
    format!("authorization: Bearer {key}\r\n")
}

/// Sends a fixed long prompt with these headers and fields, and says whether any of it was cached.
fn hits(server: &Server, headers: &str, mut body: Value) -> bool {
    (body["prompt"], body["max_tokens"]) = ("a secret ".repeat(16).into(), 1.into());
    let (status, reply) = server.complete(headers, body);
    assert_eq!(status, 200, "{reply}");
    reply["usage"]["prompt_tokens_details"]["cached_tokens"] != 0
}

fn with_keys(tiny: &Tiny, flags: &str) -> Server {
    tiny.write("keys.txt", "\u{feff}sk-first-a acme 5\r\nsk-other-a acme\r\nsk-first-b bolt\r\n");
    Server::start(tiny, &format!("--keys {} {flags}", tiny.file("keys.txt").display()))
}

#[test]
fn users_share_no_pages_unless_the_operator_lets_them() {
    let users = [json!("a"), json!("b"), json!(null), json!("a")];
    for (flags, shared) in [("", false), ("--share-cache", true)] {
        let server = Server::start(&Tiny::new(), flags);
        let hits = users.each_ref().map(|user| hits(&server, "", json!({"user": user})));
        assert_eq!(hits, [false, shared, shared, true], "{flags}");
    }
}

#[test]
fn a_key_reaches_only_its_tenants_pages_and_priorities() {
    let tiny = Tiny::new();
    tiny.write("cap.lane", "{\ngather(10s)\nwait_limit(1ms)\n} when priority > 0");
    let server = with_keys(&tiny, &format!("--policy {}", tiny.file("cap.lane").display()));
    assert!(!hits(&server, &bearer("sk-first-a"), json!({})));
    assert!(hits(&server, &bearer("sk-other-a"), json!({"priority": 10})));
    assert!(!hits(&server, &bearer("sk-first-b"), json!({"user": "acme"})));
    assert!(!hits(&server, &bearer("sk-first-b"), json!({})));
    let urgent = json!({"prompt": "a", "priority": 10});
    assert_eq!(server.complete(&bearer("sk-first-a"), urgent.clone()).0, 429);
    assert_eq!(server.complete("", urgent).0, 401);
}

#[test]
fn a_hang_up_reloads_the_keys_and_a_mistake_keeps_the_old_ones() {
    let tiny = Tiny::new();
    let server = with_keys(&tiny, "");
    let status = |key| server.complete(&bearer(key), json!({"prompt": "a", "max_tokens": 1})).0;
    tiny.write("keys.txt", "sk-newer-a acme\nsk-newer-b bolt high\n");
    server.hang_up();
    let warning = server.logs("the old keys stay");
    assert!(warning.contains("line 2") && !warning.contains("sk-"), "{warning}");
    assert_eq!(["sk-first-a", "sk-newer-a"].map(status), [200, 401]);
    let serve = format!("serve --port 0 --keys {}", tiny.file("keys.txt").display());
    tiny.laneway(&serve).fails_with(&["keys.txt", "line 2"]);

    tiny.write("keys.txt", "sk-newer-a acme\n");
    server.hang_up();
    server.logs("Reloaded the keys");
    assert_eq!(["sk-first-a", "sk-newer-a"].map(status), [401, 200]);
}

#[test]
fn a_server_with_no_key_refuses_other_sites_and_names_that_were_rebound_to_it() {
    let status = |server: &Server, origin: &str, host: &str, media_type: &str| {
        let headers = format!("origin: {origin}\r\nhost: {host}\r\ncontent-type: {media_type}\r\n");
        let key = if media_type == "text/plain" { String::new() } else { bearer("sesame") };
        server.complete(&(headers + &key), json!({"prompt": "a", "max_tokens": 1})).0
    };
    let (open, json) = (Server::start(&Tiny::new(), ""), "application/json");
    assert_eq!(status(&open, "https://site.example", "127.0.0.1:8000", "text/plain"), 403);
    assert_eq!(status(&open, "http://site.example:8000", "site.example:8000", json), 403);
    for host in ["localhost:8000", "127.0.0.1:8000", "[::1]:8000"] {
        assert_eq!(status(&open, &format!("http://{host}"), host, json), 200);
    }
    assert_eq!(status(&open, "https://proxy.example", "proxy.example", json), 200);
    let keyed = Server::start(&Tiny::new(), "--api-key sesame");
    assert_eq!(status(&keyed, "http://site.example:8000", "site.example:8000", json), 200);
}

#[test]
fn the_models_sampling_fills_in_what_a_body_leaves_out() {
    let tiny = Tiny::new();
    tiny.write("generation_config.json", r#"{"do_sample": true, "temperature": 5, "top_k": 1}"#);
    let server = Server::start(&tiny, "");
    let answer = |mut body: Value| {
        (body["prompt"], body["ignore_eos"]) = ("a".into(), true.into());
        server.complete("", body).1["choices"][0]["text"].take()
    };
    let greedy = answer(json!({"temperature": 0}));
    assert_eq!(answer(json!({"seed": 1})), greedy);
    let hot = answer(json!({"seed": 1, "top_k": 0}));
    assert_eq!(answer(json!({"seed": 1, "top_k": 0, "temperature": 5})), hot);
    assert_ne!(hot, greedy);
}
