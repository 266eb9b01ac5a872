//! What a request is charged must cover what it allocates, whatever its shape. The allocator
//! counts for the whole process, so this file has one test.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use axum::body::{Body, Bytes as Chunk};
use axum::http;
use futures::{StreamExt, stream};
use laneway_core::{TokenId, Tokens};
use laneway_engine::{Adapter, Engine};
use laneway_server::Server;
use laneway_suite::tiny;
use laneway_text::{TextEngine, Tokenizer};
use metrics::{Counter, Gauge, GaugeFn, Histogram, Key, KeyName, Metadata, SharedString, Unit};
use peak_alloc::PeakAlloc;
use serde_json::{Value, json};
use tower::ServiceExt;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// Follows the gauge of charged memory, and keeps its highest value.
#[derive(Clone, Default)]
struct Charged(Arc<[AtomicI64; 2]>);

impl GaugeFn for Charged {
    fn increment(&self, bytes: f64) {
        let [now, peak] = &*self.0;
        peak.fetch_max(now.fetch_add(bytes as i64, Relaxed) + bytes as i64, Relaxed);
    }

    fn decrement(&self, bytes: f64) {
        self.increment(-bytes);
    }

    fn set(&self, _: f64) {
        panic!("charges on several threads can only add to the gauge");
    }
}

impl metrics::Recorder for Charged {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        Counter::noop()
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        match key.name() {
            "laneway_request_memory_bytes" => Gauge::from_arc(Arc::new(self.clone())),
            _ => Gauge::noop(),
        }
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

/// A tokenizer that makes each digit a separate word and token, which is the worst case for memory.
fn tokenizer() -> Tokenizer {
    let mut json: Value = serde_json::from_str(&tiny::tokenizer()).unwrap();
    json["normalizer"] = json!({"type": "NFC"});
    json["pre_tokenizer"] = json!({"type": "Digits", "individual_digits": true});
    Tokenizer::from_json(&json.to_string(), Some(tiny::TEMPLATE)).unwrap()
}

/// The test cases: a name, a route, a body and the expected status.
fn bodies() -> Vec<(&'static str, &'static str, Value, u16)> {
    let text = |name, body: Value, status| (name, "/v1/completions", body, status);
    let chat = |name, messages: Value, status| {
        (name, "/v1/chat/completions", json!({"messages": messages, "max_tokens": 1}), status)
    };
    let user = |content: Value| json!({"role": "user", "content": content});
    let junk = |name, junk: Value| text(name, json!({"prompt": "a", "metadata": junk}), 200);
    let responses = |name, mut body: Value| {
        body["max_output_tokens"] = body["max_output_tokens"].as_u64().unwrap_or(1).into();
        (name, "/v1/responses", body, 200)
    };
    let blocks = |name, blocks: Value| {
        (name, "/v1/messages", json!({"messages": [user(blocks)], "max_tokens": 1}), 200)
    };
    let result = json!({"type": "function_call_output", "output": ""});
    let with_echo = |mut body: Value| {
        (body["echo"], body["max_tokens"]) = (true.into(), 0.into());
        body
    };
    let url = format!("data:image/png;base64,{}", "A".repeat((1 << 20) + 4));
    vec![
        text("ids past the context", json!({"prompt": vec![0; (1 << 18) + 1]}), 400),
        text("many choices", json!({"prompt": vec![0; 4000], "n": 128, "max_tokens": 1}), 200),
        text(
            "many stops",
            json!({"prompt": "a", "n": 128, "stop": vec![".".repeat(1024); 64]}),
            200,
        ),
        text("log-probabilities", json!({"prompt": "a", "logprobs": 64, "max_tokens": 500}), 200),
        text("echo", with_echo(json!({"prompt": "a".repeat(2000), "logprobs": 64})), 200),
        text("echoes", with_echo(json!({"prompt": vec![258; 4000], "n": 128})), 200),
        text("scores", json!({"prompt": vec![258; 9000], "prompt_logprobs": 0}), 200),
        (
            "names",
            "/tokenize",
            json!({"prompt": "a".repeat(33_000), "return_token_strs": true}),
            200,
        ),
        ("markers", "/detokenize", json!({"tokens": vec![258; 65_537]}), 200),
        ("control bytes", "/detokenize", json!({"tokens": vec![1; 65_537]}), 200),
        text("digits", json!({"prompt": "1".repeat(33_000), "max_tokens": 1}), 200),
        text("one word", json!({"prompt": "a".repeat(33_000), "max_tokens": 1}), 200),
        chat("digits in a chat", json!([user("1".repeat(33_000).into())]), 200),
        chat("spelt markers", json!([user("<|end|>".repeat(4000).into())]), 200),
        chat("empty messages", vec![user("".into()); 16_000].into(), 200),
        chat("a file", json!([user(json!([{"type": "image_url", "image_url": url}]))]), 400),
        responses("repeated fields", json!({"input": "a", "metadata": {"a": "b".repeat(1 << 20)}})),
        responses("empty items", json!({"input": vec![result; 4000]})),
        blocks("results", vec![json!({"type": "tool_result", "tool_use_id": ""}); 4000].into()),
        responses(
            "variables",
            json!({"input": "a", "chat_template_kwargs": {"a": vec![0; 20_000]}}),
        ),
        responses("an answer of escapes", json!({"input": "a", "max_output_tokens": 20_000})),
        responses(
            "a stream of them",
            json!({"input": "a", "max_output_tokens": 20_000, "stream": true}),
        ),
        junk("objects", vec![json!({"a": 0}); 65_537].into()),
        junk("arrays", vec![json!([0]); 65_537].into()),
        junk("strings", vec!["a"; 65_537].into()),
        junk("keys", (0..65_537).map(|key| (key.to_string(), 0)).collect()),
        junk("escapes", "\n".repeat((1 << 20) + 1).into()),
    ]
}

#[tokio::test]
async fn a_request_is_charged_at_least_what_it_allocates() {
    let forward = |(): &mut (), _: &[TokenId]| Ok((0..260).map(|id| -(id as f32)).collect());
    let (backend, charged) = (Adapter::new(260, Tokens(40_000)).spawn(forward), Charged::default());
    let builder = Engine::builder(backend.unwrap()).recorder(charged.clone());
    let (engine, driver) = builder.build().unwrap();
    tokio::spawn(driver);
    let app: axum::Router = Server::new(TextEngine::new(engine, tokenizer()), "m").router();

    for (name, route, body, status) in bodies() {
        let body = Chunk::from(body.to_string());
        let chunks = (0..body.len()).step_by(1 << 14);
        let chunks = chunks.map(move |at| body.slice(at..body.len().min(at + (1 << 14))));
        let body = Body::from_stream(stream::iter(chunks).map(Ok::<_, axum::Error>));
        let request = http::Request::post(route).body(body).unwrap();

        let before = HEAP.current_usage();
        HEAP.reset_peak_usage();
        charged.0[1].store(0, Relaxed);
        let (response, reply) = app.clone().oneshot(request).await.unwrap().into_parts();
        reply.into_data_stream().count().await;
        let (allocated, most) = (HEAP.peak_usage() - before, charged.0[1].load(Relaxed) as usize);
        println!("{name}: allocated {allocated}, charged {most}");
        assert_eq!(response.status, status, "{name}");
        assert!(allocated <= most, "{name}: allocated {allocated}, charged {most}");
    }
}
