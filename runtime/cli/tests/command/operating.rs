//! What an operator of `laneway serve` sets and sees: the model and its context, the log, and CORS.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::served::{PATIENCE, Server, endless, eventually, reply, with_one_slot};
use crate::tiny::Tiny;

/// The fields of the log's line for the request with this id, without the time that it took.
fn line(server: &Server, id: &str) -> String {
    let start = format!("INFO laneway::http: id=\"{id}\" ");
    let line = server.logs(&start);
    let fields = line.split_once(&start).unwrap().1.split(' ');
    fields.filter(|field| !field.starts_with("ms=")).collect::<Vec<_>>().join(" ").replace('"', "")
}

fn id(id: &str) -> String {
    format!("x-request-id: {id}\r\n")
}

#[test]
fn the_model_can_be_named_without_a_flag_and_its_context_lowered() {
    let tiny = Tiny::new();
    let mut serve = Command::new(env!("CARGO_BIN_EXE_laneway"));
    serve.arg("serve").arg(tiny.path()).args("--port 0 --device cpu --context 40".split(' '));
    let server = Server::spawn(&mut serve);
    let models = server.get("/v1/models");
    assert!(
        models.contains(tiny.path().to_str().unwrap()) && models.contains("len\":40"),
        "{models}"
    );
    let (status, refusal) = server.complete("", json!({"prompt": "a".repeat(40)}));
    assert_eq!((status, &refusal["error"]["code"]), (400, &json!("context_length_exceeded")));

    tiny.laneway("serve --port 0 --context 4097").fails_with(&["--context 4097", "4096"]);
    assert_eq!(tiny.laneway("serve --port 0 another").output().status.code(), Some(2));
}

#[test]
fn each_request_has_one_line_with_its_figures_and_none_of_its_text() {
    let server = Server::start(&Tiny::new(), "");
    let body =
        json!({"prompt": "secret".repeat(25), "max_tokens": 3, "ignore_eos": true, "user": "acme"});
    let posted = "method=POST route=/v1/completions";
    server.complete(&id("cold"), body.clone());
    let mut streamed = body.clone();
    (streamed["stream"], streamed["n"]) = (true.into(), 2.into());
    reply(server.post(&(id("warm") + "connection: close\r\n"), &streamed, ""));
    let figures = |cached, answer| {
        let tokens = format!("prompt_tokens=150 cached_tokens={cached} answer_tokens={answer}");
        format!("{posted} status=200 tenant=acme {tokens} ending=length")
    };
    assert_eq!([line(&server, "cold"), line(&server, "warm")], [figures(0, 3), figures(128, 6)]);

    server.complete(&id("wrong"), json!({"prompt": "secret", "model": "secret"}));
    assert_eq!(line(&server, "wrong"), format!("{posted} status=404 ending=model_not_found"));
    reply(server.send(&format!("GET /secret?secret HTTP/1.0\r\n{}\r\n", id("lost"))));
    assert_eq!(line(&server, "lost"), "method=GET route=other status=404 ending=error");
    server.complete("", json!({"prompt": "a", "max_tokens": 1, "user": "x\"\nERROR \u{1b}[2J"}));
    server.get("/health");
    assert_eq!(server.metric(r#"laneway_http_requests_total{route="/health",status="200"}"#), 1);

    server.signal(Signal::TERM);
    let (status, log) = server.ends();
    let lines = log.iter().filter(|line| line.contains("laneway::http")).count();
    assert_eq!((status, lines), (Some(0), 5), "{log:#?}");
    let is_clean =
        |it: &String| !it.contains("secret") && !it.contains('\x1b') && !it.starts_with("ERROR");
    assert!(log.iter().all(is_clean), "{log:#?}");
}

#[test]
fn the_line_says_if_the_client_left_or_the_request_was_refused_or_aborted() {
    let server = with_one_slot("--connections 1");
    let waiting = server.post(&id("whole"), &endless(false), "");
    eventually(|| server.gauge("num_requests_running") == 1);
    server.complete(&id("surplus"), json!({"prompt": "a"}));
    assert!(line(&server, "surplus").ends_with("status=503 ending=overloaded"));
    drop(waiting);
    let left = line(&server, "whole");
    assert!(
        left.contains("status=499 prompt_tokens=1") && left.ends_with("=client_left"),
        "{left}"
    );

    let begun = |name| {
        eventually(|| server.get("/v1/models").starts_with("HTTP/1.0 200"));
        let mut stream = server.post(&id(name), &endless(true), "");
        stream.read_exact(&mut [0]).unwrap();
        stream
    };
    drop(begun("stream"));
    let left = line(&server, "stream");
    assert!(left.contains("status=200") && left.ends_with("=client_left"), "{left}");
    assert!(!left.contains("answer_tokens=0"), "{left}");

    let aborted = begun("aborted");
    server.signal(Signal::TERM);
    server.logs("Draining");
    server.signal(Signal::TERM);
    assert!(reply(aborted).contains("shutting_down"));
    assert!(line(&server, "aborted").ends_with("ending=shutting_down"));
}

#[test]
fn every_protocol_is_logged_alike_with_the_keys_tenant() {
    let tiny = Tiny::new();
    tiny.write("keys", "sk-12345678 acme");
    let server = Server::start(&tiny, &format!("--keys {}", tiny.file("keys").display()));
    let messages = json!([{"role": "user", "content": "hi"}]);
    for (route, body) in [
        ("/v1/chat/completions", json!({"messages": messages, "max_tokens": 2})),
        ("/v1/responses", json!({"input": "hi", "max_output_tokens": 2, "stream": true})),
        ("/v1/messages", json!({"messages": messages, "max_tokens": 2, "stream": true})),
    ] {
        for (key, status, rest) in [
            (
                "12345678",
                200,
                "tenant=acme prompt_tokens=5 cached_tokens=0 answer_tokens=2 ending=length",
            ),
            ("87654321", 401, "ending=invalid_api_key"),
        ] {
            let (name, length) = (format!("{route}-{status}"), body.to_string().len());
            let headers =
                format!("{}authorization: Bearer sk-{key}\r\ncontent-length: {length}", id(&name));
            let reply =
                reply(server.send(&format!("POST {route} HTTP/1.0\r\n{headers}\r\n\r\n{body}")));
            assert!(reply.contains(&format!("\nrequest-id: {name}\r")), "{reply}");
            assert_eq!(
                line(&server, &name),
                format!("method=POST route={route} status={status} {rest}")
            );
        }
    }
}

#[test]
fn the_log_level_silences_the_lines_or_adds_those_of_probes() {
    for (level, lines) in [("warn", 0), ("debug", 2)] {
        let server = Server::start(&Tiny::new(), &format!("--log {level}"));
        server.get("/v1/models");
        server.get("/health");
        server.signal(Signal::TERM);
        assert_eq!(server.ends().1.iter().filter(|it| it.contains("laneway::http")).count(), lines);
    }
}

#[test]
fn a_log_that_nobody_reads_holds_up_neither_requests_nor_the_drain() {
    let tiny = Tiny::new();
    let server = tiny.laneway("serve --port 0").0.stdin(Stdio::null()).spawn().unwrap();
    let mut server = scopeguard::guard(server, |mut it| drop((it.kill(), it.wait())));
    let mut log = BufReader::new(server.stderr.take().unwrap()).lines().map(Result::unwrap);
    let address = log.find_map(|line| Some(line.split_once("http://")?.1.to_owned())).unwrap();
    // These lines come to more than twice the 64 KiB that a pipe holds.
    for _ in 0..700 {
        let mut client = TcpStream::connect(&address).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(client, "GET /v1/models HTTP/1.0\r\n{}\r\n", id(&"a".repeat(128))).unwrap();
        assert!(reply(client).starts_with("HTTP/1.0 200"));
    }
    kill_process(Pid::from_child(&server), Signal::TERM).unwrap();
    let server = std::cell::RefCell::new(server);
    eventually(|| server.borrow_mut().try_wait().unwrap().is_some_and(|status| status.success()));
}

#[test]
fn an_allowed_page_is_served_even_at_the_servers_own_name() {
    let tiny = Tiny::new();
    let server = Server::start(&tiny, "--allow-origin http://llm.example,https://app.example");
    let from = |origin: &str, host: &str| {
        let headers = format!("origin: {origin}\r\nhost: {host}\r\nconnection: close\r\n");
        let reply = reply(server.post(&headers, &json!({"prompt": "a", "max_tokens": 1}), ""));
        (reply[9..12].to_owned(), reply.contains(&format!("access-control-allow-origin: {origin}")))
    };
    assert_eq!(from("https://app.example", "llm.example"), ("200".into(), true));
    assert_eq!(from("http://llm.example", "llm.example"), ("200".into(), true));
    assert_eq!(from("https://other.example", "llm.example"), ("403".into(), false));
    assert_eq!(from("http://rebound.example", "rebound.example"), ("403".into(), false));

    Server::start(&tiny, "--allow-origin *").logs("any web page");
    let mistake = tiny.laneway("serve --allow-origin localhost:3000").output();
    assert!(String::from_utf8(mistake.stderr).unwrap().contains("it has no scheme"));
}
