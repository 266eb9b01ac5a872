//! Each way of embedding the engine gives a tiny model's own answer.

#![allow(dead_code, reason = "the examples' `main`s are not called")]

#[path = "../axum_app.rs"]
mod axum_app;
#[path = "../no_executor.rs"]
mod no_executor;
#[path = "../own_model.rs"]
mod own_model;
#[path = "../smol_chat.rs"]
mod smol_chat;

use std::net::SocketAddr;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::executor::block_on;
use futures::future::join;
use laneway::{DeviceChoice, Limits, Loader, Message, Model, Rules, Tokens};
use laneway_testkit::conformance::Suite;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

fn tiny() -> Model {
    let folder = tempfile::tempdir().unwrap();
    laneway_suite::tiny::save_chat_model(folder.path());
    Loader::new(&folder).device(DeviceChoice::Cpu).threads(1.try_into().ok()).load().unwrap()
}

fn alone(model: &Model, question: &str) -> String {
    let (engine, driver) = model.start(Rules::default(), Limits::default()).unwrap();
    let request = engine.chat(&[Message::user(question)]).unwrap().max_tokens(Tokens(64));
    let mut answer = engine.submit(request).unwrap();
    drop(engine);
    let text = block_on(join(answer.text(), driver)).0.unwrap();
    assert!(text.len() > 32, "{text:?}");
    text
}

#[test]
fn on_smol() {
    let (model, mut out) = (tiny(), Vec::new());
    smol_chat::chat(&model, "Why?", &mut out).unwrap();
    assert_eq!(String::from_utf8(out).unwrap(), alone(&model, "Why?") + "\n");
}

#[test]
fn on_no_executor() {
    let (model, questions) = (tiny(), ["Why?", "And what else is there?"]);
    let wanted = questions.map(|question| alone(&model, question));
    assert_ne!(wanted[0], wanted[1]);
    assert_eq!(no_executor::answer_all(&model, &questions).unwrap(), wanted);
}

/// Sends a request, and returns the reply's status and body. It uses HTTP/1.0, so that the body is
/// not in chunked encoding.
async fn http(address: SocketAddr, line: &str, body: &str) -> (u16, String) {
    let request = format!("{line} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let (mut stream, mut response) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.read_to_string(&mut response).await.unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
}

#[test]
fn in_an_axum_app() {
    let model = tiny();
    let wanted = alone(&model, "Why?");
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, (running, stop)) = (listener.local_addr().unwrap(), oneshot::channel::<()>());
        let client = async move {
            assert_eq!(http(address, "GET /", "").await.0, 200);
            assert_eq!(http(address, "GET /ready", "").await, (200, "serving".into()));
            assert_eq!(http(address, "POST /ask", "Why?").await, (200, wanted));
            let (status, cause) = http(address, "POST /ask", &"a".repeat(5000)).await;
            assert!(status == 400 && cause.contains("context of 4096"), "{cause}");
            drop(running);
        };
        join(axum_app::serve(&model, listener, stop.map(drop)), client).await.0.unwrap();
    });
}

#[test]
fn over_a_model_of_ones_own() {
    let endings = own_model::complete_all(&["went to sea in", "plenty of"]).unwrap();
    assert_eq!(endings, [" a beautiful pea-green boat", " money, wrapped up in a five-pound note"]);
    Suite::new(|| own_model::backend().unwrap()).run().unwrap();
}
