//! A running `laneway serve`, and a bare HTTP client for it.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::tiny::Tiny;

/// How long to wait for the server before failing the test as hung.
pub const PATIENCE: Duration = Duration::from_secs(50);

pub struct Server {
    process: Child,
    address: String,
    log: Receiver<String>,
    logged: RefCell<Vec<String>>,
}

impl Server {
    pub fn start(tiny: &Tiny, flags: &str) -> Self {
        Self::spawn(&mut tiny.laneway(&format!("serve --port 0 {flags}")).0)
    }

    /// Starts the server from a shell that has run `ulimit` with these arguments.
    pub fn under_ulimit(tiny: &Tiny, ulimit: &str, flags: &str) -> Self {
        let laneway = tiny.laneway(&format!("serve --port 0 {flags}")).0;
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("ulimit {ulimit} && exec \"$0\" \"$@\""));
        Self::spawn(shell.arg(laneway.get_program()).args(laneway.get_args()))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(process.stderr.take().unwrap()).lines();
        let (sender, log) = channel();
        thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let mut this = Self { process, address: String::new(), log, logged: RefCell::default() };
        this.address = this.logs("Listening on http://").rsplit('/').next().unwrap().to_owned();
        this
    }

    /// Waits for a line of the server's log that contains `words`.
    pub fn logs(&self, words: &str) -> String {
        let mut logged = self.logged.borrow_mut();
        loop {
            if let Some(line) = logged.iter().find(|line| line.contains(words)) {
                return line.clone();
            }
            let line = self.log.recv_timeout(PATIENCE);
            let line = line.unwrap_or_else(|_| panic!("{words:?} is not in {logged:#?}"));
            logged.push(line);
        }
    }

    pub fn hang_up(&self) {
        self.signal(Signal::HUP);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Waits for the server to end, and returns its exit status and its whole log.
    pub fn ends(mut self) -> (Option<i32>, Vec<String>) {
        let mut log = self.logged.take();
        loop {
            match self.log.recv_timeout(PATIENCE) {
                Ok(line) => log.push(line),
                Err(RecvTimeoutError::Timeout) => panic!("it is still running: {log:#?}"),
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        (self.process.wait().unwrap().code(), log)
    }

    pub fn send(&self, bytes: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(bytes.as_bytes()).unwrap();
        stream
    }

    pub fn get(&self, path: &str) -> String {
        reply(self.send(&format!("GET {path} HTTP/1.0\r\n\r\n")))
    }

    /// Sends a completion request. Each of `headers` must end in CRLF, and `after` is sent right
    /// after the body.
    pub fn post(&self, headers: &str, body: &Value, after: &str) -> TcpStream {
        self.post_to("/v1/completions", headers, body, after)
    }

    fn post_to(&self, path: &str, headers: &str, body: &Value, after: &str) -> TcpStream {
        let (start, length) = (format!("POST {path} HTTP/1.1"), body.to_string().len());
        self.send(&format!("{start}\r\n{headers}content-length: {length}\r\n\r\n{body}{after}"))
    }

    /// The status and the body of the reply to a completion.
    pub fn complete(&self, headers: &str, body: Value) -> (u16, Value) {
        self.call("/v1/completions", headers, &body)
    }

    /// The status and the body of the reply to a request to `path`.
    pub fn call(&self, path: &str, headers: &str, body: &Value) -> (u16, Value) {
        parsed(self.begin(path, headers, body))
    }

    /// Sends a request to `path`, whose reply can be [`parsed`] later.
    pub fn begin(&self, path: &str, headers: &str, body: &Value) -> TcpStream {
        self.post_to(path, &format!("{headers}connection: close\r\n"), body, "")
    }

    /// The value of the load gauge `vllm:{name}`.
    pub fn gauge(&self, name: &str) -> u32 {
        self.metric(&format!("vllm:{name}{{"))
    }

    /// How many requests have ended because their caller left.
    pub fn cancelled(&self) -> u32 {
        self.metric("=\"cancelled\"")
    }

    /// The value on the first line of `/metrics` that has these words.
    pub fn metric(&self, words: &str) -> u32 {
        let metrics = self.get("/metrics");
        let line = metrics.lines().find(|line| line.contains(words));
        line.map_or(0, |line| line.rsplit(' ').next().unwrap().parse().unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

/// A completion that goes on for longer than any test waits.
pub fn endless(stream: bool) -> Value {
    json!({"prompt": "a", "max_tokens": 250_000, "ignore_eos": true, "stream": stream})
}

/// A server with one slot, and a context that holds an [`endless`] completion.
pub fn with_one_slot(flags: &str) -> Server {
    Server::start(&Tiny::with_long_context(), &format!("--slots 1 {flags}"))
}

/// Reads from `stream` until the server closes the connection.
pub fn reply(stream: TcpStream) -> String {
    std::io::read_to_string(stream).unwrap()
}

/// The status and the JSON body of the reply on `stream`.
pub fn parsed(stream: TcpStream) -> (u16, Value) {
    let reply = reply(stream);
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap())
}

#[track_caller]
pub fn eventually(holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came to hold");
        thread::sleep(Duration::from_millis(10));
    }
}
