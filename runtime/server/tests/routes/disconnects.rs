//! A client that disconnects cancels its requests, at whatever stage they are. These tests use real
//! sockets.

use std::net::SocketAddr;

use laneway_core::Ending;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tower::ServiceExt;

use crate::rig::{CHUNK, Reply, Rig, TEXT, greedy, post, promptly};

pub struct Listening(SocketAddr);

impl Listening {
    pub async fn new(rig: &Rig) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, rig.app.clone()).into_future());
        Self(address)
    }

    /// Sends the head of a request for a completion.
    pub async fn begin(&self, length: usize, headers: &str) -> TcpStream {
        let mut connection = TcpStream::connect(self.0).await.unwrap();
        let head =
            format!("POST {TEXT} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n{headers}\r\n");
        connection.write_all(head.as_bytes()).await.unwrap();
        connection
    }

    async fn post(&self, body: Value) -> TcpStream {
        let body = greedy(body).to_string();
        let mut connection = self.begin(body.len(), "").await;
        connection.write_all(body.as_bytes()).await.unwrap();
        connection
    }
}

async fn one_slot() -> (Rig, Listening) {
    let rig = Rig::gated(1, |engine| engine, |server| server);
    let server = Listening::new(&rig).await;
    (rig, server)
}

/// Disconnects, and waits for the requests to end. The model is blocked meanwhile, so only the
/// disconnect can end them.
async fn hang_up(rig: &Rig, connection: TcpStream, requests: usize) {
    drop(connection);
    rig.until(|seen| seen.endings.len() == requests).await;
    assert_eq!(rig.seen().endings, vec![Ending::Cancelled; requests]);
    rig.gate.close();
}

/// Checks that the engine's only slot can serve another request and that nothing leaks. Returns the
/// number of model calls before that request.
async fn goes_on(rig: &Rig) -> usize {
    let reply = rig.post(TEXT, json!({"prompt": "x"})).await.json();
    assert_eq!(reply["choices"][0]["text"], "yz");
    rig.until(|_| rig.engine.report().free_slots == 1 && rig.engine.report().kv_usage() == 0.0)
        .await;
    rig.seen().calls - 3
}

#[tokio::test]
async fn while_queued() {
    for stream in [false, true] {
        let (rig, server) = one_slot().await;
        let first = rig.post(TEXT, json!({"prompt": "z"}));
        rig.until(|seen| seen.calls == 1).await;
        let queued = server.post(json!({"prompt": "a", "n": 3, "stream": stream})).await;
        rig.until(|_| rig.engine.report().waiting == 3).await;
        hang_up(&rig, queued, 3).await;
        first.await.json();
        assert_eq!(goes_on(&rig).await, 1);
    }
}

#[tokio::test]
async fn while_reading() {
    for stream in [false, true] {
        let (rig, server) = one_slot().await;
        let reading =
            server.post(json!({"prompt": "a".repeat(10 * CHUNK), "stream": stream})).await;
        rig.gate.add_permits(1);
        rig.until(|seen| seen.calls == 2).await;
        hang_up(&rig, reading, 1).await;
        assert_eq!(goes_on(&rig).await, 2);
    }
}

#[tokio::test]
async fn while_decoding() {
    for stream in [false, true] {
        let (rig, server) = one_slot().await;
        let mut decoding = server.post(json!({"prompt": "a", "stream": stream})).await;
        rig.gate.add_permits(3);
        rig.until(|seen| seen.calls == 4).await;
        if stream {
            let mut lines = BufReader::new(&mut decoding).lines();
            while !promptly(lines.next_line()).await.unwrap().unwrap().contains(r#""text":"d""#) {}
        }
        hang_up(&rig, decoding, 1).await;
        assert_eq!(goes_on(&rig).await, 4);
    }
}

#[tokio::test]
async fn a_client_that_only_stops_reading_stalls_nobody_else_and_loses_nothing() {
    let rig = Rig::gated(1, |engine| engine.buffer(1), |server| server);
    rig.gate.close();
    let body = greedy(json!({"prompt": "a", "stream": true})).to_string();
    let unread = promptly(rig.app.clone().oneshot(post(TEXT, body))).await.unwrap();
    rig.post(TEXT, json!({"prompt": "x"})).await.json();
    assert_eq!(rig.seen().endings.len(), 1);
    let events = promptly(Reply::of(unread)).await.events();
    let texts = events.iter().map(|event| event["choices"][0]["text"].as_str().unwrap());
    assert_eq!(texts.collect::<String>(), "bcdefghijklmnopq");
}
