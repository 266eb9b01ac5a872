//! Adds a route that streams an answer to an axum app that already runs on tokio. After Ctrl-C, the
//! answers under way are finished before the program exits.
//!
//! ```sh
//! cargo run --release -p laneway-examples --example axum_app -- HuggingFaceTB/SmolLM2-135M-Instruct
//! curl -N localhost:3000/ask -d 'Why is the sky blue?'
//! ```

use std::error::Error;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use futures::TryStreamExt;
use laneway::{Limits, Loader, Message, Model, Refusal, TextEngine, Tokens, policies};
use tokio::net::TcpListener;

/// Serves until `stop` resolves, and then until the answers under way are complete.
pub async fn serve(
    model: &Model,
    listener: TcpListener,
    stop: impl Future<Output = ()> + Send + 'static,
) -> Result<(), Box<dyn Error>> {
    let (engine, driver) = model.start(policies::load("default")?, Limits::default())?;
    let driver = tokio::spawn(driver);

    let app = Router::new()
        .route("/", get("The app that was here before"))
        .route("/ask", post(ask))
        .route("/ready", get(ready))
        .with_state(engine);
    axum::serve(listener, app).with_graceful_shutdown(stop).await?;
    // The app held the last handle to the engine, so the driver now finishes.
    Ok(driver.await?)
}

/// Streams the answer to `question`. If the client disconnects, axum drops the response's body,
/// which cancels the request.
async fn ask(engine: State<TextEngine>, question: String) -> Result<Body, (StatusCode, String)> {
    let request = engine.chat_async([Message::user(question)]).await;
    let request = request.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
    let request = request.max_tokens(Tokens(64)).timeout(Duration::from_secs(60));
    let answer = engine.submit(request).map_err(|error| (status(&error), error.to_string()))?;
    Ok(Body::from_stream(answer.map_ok(|delta| delta.text)))
}

fn status(error: &laneway::Error) -> StatusCode {
    use laneway::Error::Refused;
    match error {
        Refused(Refusal::QueueFull { .. }) => StatusCode::TOO_MANY_REQUESTS,
        Refused(refusal) if *refusal != Refusal::ShuttingDown => StatusCode::BAD_REQUEST,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

async fn ready(engine: State<TextEngine>) -> (StatusCode, String) {
    let health = engine.engine().health();
    let status = if health.is_serving() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, health.to_string())
}

fn main() -> Result<(), Box<dyn Error>> {
    let model = std::env::args().nth(1).ok_or("name a model: a folder, or owner/name")?;
    // Loading blocks the thread, so do it before the async runtime starts.
    let model = Loader::new(model).load()?;
    tokio::runtime::Runtime::new()?.block_on(async {
        let listener = TcpListener::bind("127.0.0.1:3000").await?;
        serve(&model, listener, async { drop(tokio::signal::ctrl_c().await) }).await
    })
}
