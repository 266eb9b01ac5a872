//! The connections of `laneway serve`. `tests/clients` has the rest, on real models.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::process::Child;
use std::time::Duration;

use crate::tiny::Tiny;

struct Server {
    process: Child,
    address: String,
}

impl Server {
    fn start(tiny: &Tiny, flags: &str) -> Self {
        let mut process = tiny.laneway(&format!("serve --port 0 {flags}")).0.spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map(Result::unwrap);
        let address = log.find_map(|it| Some(it.strip_prefix("Listening on http://")?.to_owned()));
        Self { process, address: address.unwrap() }
    }

    fn send(&self, bytes: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.write_all(bytes.as_bytes()).unwrap();
        stream
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

/// All that comes until the server closes the connection.
fn reply(stream: TcpStream) -> String {
    std::io::read_to_string(stream).unwrap()
}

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
fn a_connection_past_the_limit_waits_for_another_to_close() {
    let server = Server::start(&Tiny::new(), "--connections 1");
    let (first, mut second) = (server.send(""), server.send("GET /health HTTP/1.0\r\n\r\n"));
    second.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    assert_eq!(second.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    drop(first);
    second.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    assert!(reply(second).starts_with("HTTP/1.0 200"));
}
