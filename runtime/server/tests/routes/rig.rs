//! The test fixture: a server over a model that recites the alphabet, and a record of its
//! scheduler's events.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{self, HeaderMap};
use futures::executor::block_on;
use laneway_core::{Ending, Event, Fault, Request, Rows, TokenId, Tokens, View};
use laneway_engine::{Adapter, Backend, Builder, Engine};
use laneway_server::{Metrics, Server};
use laneway_suite::tiny;
use laneway_text::{TextEngine, Tokenizer};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;
use tower::ServiceExt;

pub const CHAT: &str = "/v1/chat/completions";
pub const TEXT: &str = "/v1/completions";
pub const RESPONSES: &str = "/v1/responses";
pub const MESSAGES: &str = "/v1/messages";
pub const COUNT: &str = "/v1/messages/count_tokens";
pub const MODEL: &str = "acme/abc";
pub const CONTEXT: u32 = 256;
/// The most token ids that the model is given in one call.
pub const CHUNK: usize = 16;

// The ids of the tiny tokenizer's special tokens. The ids below 256 are bytes.
pub const SYSTEM: TokenId = 256;
pub const USER: TokenId = 257;
pub const ASSISTANT: TokenId = 258;
pub const END: TokenId = 259;

/// The test model. A letter is followed by the next letter, `z` by the end token, and anything else
/// by `a`. `_` is always the second likeliest. `!` fails its request, and `#` loses the device.
fn forward(ids: &[TokenId]) -> Result<Vec<f32>, Fault> {
    let next = match u8::try_from(ids[ids.len() - 1]) {
        Ok(b'!') => return Err(Fault::step("a bad row")),
        Ok(b'#') => return Err(Fault::lost("the card fell off the bus")),
        Ok(b'z') => END as usize,
        Ok(letter @ b'a'..=b'y') => usize::from(letter + 1),
        _ => b'a'.into(),
    };
    let mut logits = vec![-30.0; 260];
    (logits[next], logits[usize::from(b'_')]) = (0.75_f32.ln(), 0.25_f32.ln());
    Ok(logits)
}

#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub requests: Vec<Request>,
    pub endings: Vec<Ending>,
    /// How many calls of the model have begun.
    pub calls: usize,
}

pub struct Rig {
    pub app: Router,
    pub engine: Engine,
    pub driver: JoinHandle<()>,
    /// Each call of the model waits for a permit. Closing the semaphore lets all calls through.
    pub gate: Arc<Semaphore>,
    seen: watch::Sender<Seen>,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(|server| server)
    }

    pub fn with(server: impl FnOnce(Server) -> Server) -> Self {
        let rig = Self::gated(4, |engine| engine, server);
        rig.gate.close();
        rig
    }

    /// A fixture whose model blocks until `gate` has a permit.
    pub fn gated(
        slots: u32,
        engine: impl FnOnce(Builder) -> Builder,
        server: impl FnOnce(Server) -> Server,
    ) -> Self {
        let (gate, seen) = (Arc::new(Semaphore::new(0)), watch::Sender::new(Seen::default()));
        let (model_gate, model_seen) = (gate.clone(), seen.clone());
        let adapter = Adapter::new(260, Tokens(CONTEXT)).slots(slots).max_rows(Rows::of(CHUNK));
        let backend = adapter.spawn(move |(): &mut (), ids: &[TokenId]| {
            model_seen.send_modify(|seen| seen.calls += 1);
            block_on(model_gate.acquire()).into_iter().for_each(|permit| permit.forget());
            forward(ids)
        });
        let tokenizer = Tokenizer::from_json(&tiny::tokenizer(), Some(tiny::TEMPLATE)).unwrap();
        Self::start(engine(Engine::builder(backend.unwrap())), tokenizer, server, gate, seen)
    }

    /// A fixture with another model, which has no gate.
    pub fn over(backend: impl Backend, tokenizer: Tokenizer) -> Self {
        let (gate, seen) = (Arc::new(Semaphore::new(0)), watch::Sender::new(Seen::default()));
        Self::start(Engine::builder(backend), tokenizer, |server| server, gate, seen)
    }

    fn start(
        builder: Builder,
        tokenizer: Tokenizer,
        server: impl FnOnce(Server) -> Server,
        gate: Arc<Semaphore>,
        seen: watch::Sender<Seen>,
    ) -> Self {
        let events = seen.clone();
        let observer = move |_: &View, event: &Event<'_>| {
            events.send_modify(|seen| match event {
                Event::Arrived(job) => seen.requests.push(Request::clone(&job.request)),
                Event::Ended { ending, .. } => seen.endings.push(Ending::clone(ending)),
                _ => {}
            });
        };
        let metrics = Metrics::new();
        let (engine, driver) =
            builder.observer(observer).recorder(metrics.clone()).build().unwrap();
        let text = TextEngine::new(engine.clone(), tokenizer).with_stop_tokens(&[END]);
        let app = server(Server::new(text, MODEL).metrics(metrics)).router();
        Self { app, engine, driver: tokio::spawn(driver), gate, seen }
    }

    pub fn seen(&self) -> Seen {
        self.seen.borrow().clone()
    }

    pub fn last_request(&self) -> Request {
        self.seen().requests.pop().unwrap()
    }

    /// Waits until `holds` is true. It is checked again after each of the scheduler's events.
    pub async fn until(&self, holds: impl Fn(&Seen) -> bool) {
        let mut seen = self.seen.subscribe();
        promptly(seen.wait_for(holds)).await.unwrap();
    }

    /// Sends a request at once, even if the returned future is never awaited.
    pub fn send(&self, request: http::Request<Body>) -> impl Future<Output = Reply> + use<> {
        let response = self.app.clone().oneshot(request);
        let reply = tokio::spawn(async { Reply::of(response.await.unwrap()).await });
        async { promptly(reply).await.unwrap() }
    }

    pub fn get(&self, path: &str) -> impl Future<Output = Reply> + use<> {
        self.send(http::Request::get(path).body(Body::empty()).unwrap())
    }

    /// Posts `body`, for a greedy answer unless it says otherwise.
    pub fn post(&self, path: &str, body: Value) -> impl Future<Output = Reply> + use<> {
        self.send(post(path, greedy(body).to_string()))
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.gate.close();
    }
}

/// Awaits `future` with a timeout, so that a test fails instead of hanging.
pub async fn promptly<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), future).await.expect("it hangs")
}

pub fn post(path: &str, body: impl Into<Body>) -> http::Request<Body> {
    http::Request::post(path).body(body.into()).unwrap()
}

pub fn greedy(body: Value) -> Value {
    with(json!({"temperature": 0}), body)
}

pub fn with(mut body: Value, more: Value) -> Value {
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

/// A chat of one message, with `more` fields.
pub fn hello(more: Value) -> Value {
    with(json!({"model": MODEL, "messages": [{"role": "user", "content": "hi"}]}), more)
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub async fn of(response: http::Response<Body>) -> Self {
        let (head, body) = response.into_parts();
        let text = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
        Self { status: head.status.as_u16(), headers: head.headers, text }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    /// The events before `[DONE]`, which must come last.
    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        assert_eq!(self.headers["content-type"], "text/event-stream", "{}", self.text);
        let lines = self.text.strip_suffix("data: [DONE]\n\n").unwrap().lines();
        let data = lines.filter_map(|line| line.strip_prefix("data: "));
        data.map(|data| serde_json::from_str(data).unwrap()).collect()
    }

    /// The events of a protocol that names each after its `type`, and has no `[DONE]`.
    #[track_caller]
    pub fn named_events(&self) -> Vec<Value> {
        assert_eq!(self.headers["content-type"], "text/event-stream", "{}", self.text);
        let events = self.text.split_terminator("\n\n").map(|event| {
            let (name, data) = event.split_once("\ndata: ").unwrap();
            let data: Value = serde_json::from_str(data).unwrap();
            assert_eq!(name.strip_prefix("event: "), data["type"].as_str());
            data
        });
        events.collect()
    }

    /// Checks that the reply is an Anthropic error with `status` and the type `kind`, whose message
    /// contains `words`, and returns the error.
    #[track_caller]
    pub fn fails_as(&self, status: u16, kind: &str, words: &str) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        let mut body: Value = serde_json::from_str(&self.text).unwrap();
        assert_eq!((&body["type"], &body["error"]["type"]), (&json!("error"), &json!(kind)));
        assert!(body["error"]["message"].as_str().unwrap().contains(words), "{words:?} in {body}");
        body["error"].take()
    }

    /// Checks that the reply is an OpenAI error with `status` whose message contains `words`, and
    /// returns the error.
    #[track_caller]
    pub fn fails(&self, status: u16, words: &str) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        let error = serde_json::from_str::<Value>(&self.text).unwrap()["error"].take();
        assert!(error["message"].as_str().unwrap().contains(words), "{words:?} in {error}");
        assert!(error["type"].is_string() && error.get("param").and(error.get("code")).is_some());
        assert_eq!(self.headers.contains_key("retry-after"), matches!(status, 429 | 503));
        error
    }
}
