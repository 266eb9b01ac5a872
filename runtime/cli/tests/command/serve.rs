//! How `laneway serve` handles connections. `tests/clients` tests the rest of it, on real models.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::served::{Server, endless, eventually, reply, with_one_slot};
use crate::tiny::Tiny;

#[test]
fn an_idle_connection_is_closed_but_not_one_that_awaits_its_answer() {
    let tiny = Tiny::new();
    tiny.write("slow.lane", "gather(2s)");
    let policy = tiny.file("slow.lane");
    let server = Server::start(&tiny, &format!("--idle-timeout 1 --policy {}", policy.display()));
    let body = r#"{"prompt": "a", "max_tokens": 1}"#;
    let head = format!("POST /v1/completions HTTP/1.1\r\ncontent-length: {}\r\n\r\n", body.len());
    let [silent, halfway, whole] = ["", "GET /health HT", &(head + body)].map(|it| server.send(it));
    assert_eq!([silent, halfway].map(reply), ["", ""]);
    assert!(reply(whole).starts_with("HTTP/1.1 200"));
}

#[test]
fn idle_connections_make_way_for_new_ones() {
    let server = Server::start(&Tiny::new(), "--connections 1 --idle-timeout 600");
    let halfway = server.send("GET /health HT");
    let _silent: Vec<_> = (0..40).map(|_| server.send("")).collect();
    assert!(server.get("/health").starts_with("HTTP/1.0 200"));
    assert_eq!(server.complete("", json!({"prompt": "a", "max_tokens": 1})).0, 200);
    assert_eq!(reply(halfway), "");
    server.logs("idle ones are being closed");
}

#[test]
fn a_request_past_the_limit_is_refused_while_probes_are_answered() {
    let server = with_one_slot("--connections 1");
    let first = server.post("", &endless(false), "");
    eventually(|| server.gauge("num_requests_running") == 1);
    let _silent: Vec<_> = (0..20).map(|_| server.send("")).collect();
    let (status, refusal) = server.complete("", json!({"prompt": "a"}));
    assert_eq!((status, &refusal["error"]["code"]), (503, &json!("overloaded")));
    server.logs("others get 503");
    assert_eq!(server.gauge("num_requests_running"), 1, "a busy connection is never closed");
    drop(first);
    eventually(|| server.get("/v1/models").starts_with("HTTP/1.0 200"));
}

#[test]
fn a_low_limit_on_descriptors_is_raised_or_respected() {
    let own = getrlimit(Resource::Nofile);
    let room = Rlimit { current: own.current.map(|soft| soft.max(1024)), ..own };
    setrlimit(Resource::Nofile, room).unwrap();
    for (ulimit, is_hard) in [("-Sn 128", false), ("-n 128", true)] {
        let server =
            Server::under_ulimit(&Tiny::new(), ulimit, "--connections 300 --idle-timeout 600");
        let mut idle: Vec<_> = (0..200).map(|_| server.send("")).collect();
        assert!(server.get("/health").starts_with("HTTP/1.0 200"));
        server.hang_up();
        server.logs("Reloaded the policy");
        if is_hard {
            server.logs("and not 300: raise the hard limit");
        } else {
            idle[0].write_all(b"GET /health HTTP/1.0\r\n\r\n").unwrap();
            assert!(reply(idle.remove(0)).starts_with("HTTP/1.0 200"));
        }
    }
}

/// Pairs of extra bytes that a client may send after its request's body. The first of a pair goes
/// in the same write as the body, and the second goes later.
fn trailers() -> [(&'static str, String); 4] {
    let pipelined = "GET /health HTTP/1.1\r\n\r\n";
    [("\r\n", "".into()), ("", "\r\n".into()), (pipelined, "x".into()), ("x", "x".repeat(16 << 20))]
}

fn send_and_leave(mut client: TcpStream, bytes: &str) {
    client.set_write_timeout(Some(Duration::from_secs(40))).unwrap();
    client.write_all(bytes.as_bytes()).unwrap();
}

#[test]
fn a_disconnect_cancels_a_queued_request_whatever_followed_its_body() {
    let server = with_one_slot("--policy blocking");
    let _in_the_slot = server.post("", &endless(false), "");
    eventually(|| server.gauge("num_requests_running") == 1);
    for stream in [false, true] {
        for (with_body, later) in trailers() {
            // `num_requests_waiting` also counts a request that is still being tokenised. If its
            // client leaves that early, the request is dropped before it reaches the queue, so the
            // case is tried again.
            eventually(|| {
                let cancelled = server.cancelled();
                let client = server.post("", &json!({"prompt": "a", "stream": stream}), with_body);
                eventually(|| server.gauge("num_requests_waiting") == 1);
                send_and_leave(client, &later);
                eventually(|| server.gauge("num_requests_waiting") == 0);
                server.cancelled() > cancelled
            });
        }
    }
}

#[test]
fn a_disconnect_cancels_a_decoding_request_whatever_followed_its_body() {
    let (server, mut cancelled) = (with_one_slot(""), 0);
    for stream in [false, true] {
        for (with_body, later) in trailers() {
            let client = server.post("", &endless(stream), with_body);
            eventually(|| server.gauge("num_requests_running") == 1);
            send_and_leave(client, &later);
            cancelled += 1;
            eventually(|| {
                server.cancelled() == cancelled && server.gauge("num_requests_running") == 0
            });
        }
    }
}

#[test]
fn a_stray_line_break_costs_a_client_that_stays_neither_its_reply_nor_its_connection() {
    let server = Server::start(&Tiny::new(), "");
    let mut client = BufReader::new(server.post("", &json!({"prompt": "a"}), "\r\n"));
    let lines = client.by_ref().lines().map(Result::unwrap);
    assert_eq!(lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>()[0], "HTTP/1.1 200 OK");
    client.read_exact(&mut [0]).unwrap();
    client.get_mut().write_all(b"GET /health HTTP/1.0\r\n\r\n").unwrap();
    assert!(std::io::read_to_string(client).unwrap().contains("serving"));
}

#[test]
fn a_stream_that_nobody_reads_is_dropped_and_its_memory_comes_back() {
    let server = with_one_slot("--queue 0 --stall-timeout 1 --request-memory 64MiB");
    assert_eq!(server.metric("laneway_request_memory_limit_bytes{"), 64 << 20);
    let mut body = endless(true);
    body["logprobs"] = 64.into();
    let mut unread = server.post("", &body, "");
    unread.read_exact(&mut [0]).unwrap();
    assert_eq!(server.complete("", json!({"prompt": "a", "max_tokens": 1})).0, 429);
    eventually(|| server.metric("laneway_request_memory_bytes{") == 0);
    assert_eq!(server.complete("", json!({"prompt": "a", "max_tokens": 1})).0, 200);
}

#[test]
fn choices_that_take_a_cold_prompt_from_each_other_report_none_of_it_cached() {
    let server = Server::start(&Tiny::new(), "");
    for letter in 'a'..='h' {
        let body = json!({"prompt": letter.to_string().repeat(130), "max_tokens": 1, "n": 4});
        let cached =
            || server.complete("", body.clone()).1["usage"]["prompt_tokens_details"].take();
        assert_eq!([cached(), cached()], [0, 128].map(|tokens| json!({"cached_tokens": tokens})));
    }
}
