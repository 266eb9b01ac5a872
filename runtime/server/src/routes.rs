//! The HTTP handlers.

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Json, Router};
use laneway_engine::Health;
use serde_json::{Value, json};

use crate::intake::Reader;
use crate::messages::{self, MessagesError};
use crate::metrics::load_gauges;
use crate::parse::ParsedBody;
use crate::{ApiError, Server, completions, intake, responses, tokens};

type Shared = State<Arc<Server>>;

pub(crate) fn router() -> Router<Arc<Server>> {
    let answer = |reader: Reader<ParsedBody>| {
        post(async move |State(server): Shared, request: Request| {
            intake::answer(&server, request, reader).await
        })
    };
    let not_for_messages = async |method| MessagesError(wrong_method(method));
    Router::new()
        .route("/v1/chat/completions", answer(completions::read_chat))
        .route("/v1/completions", answer(completions::read_text))
        .route("/v1/responses", answer(responses::read))
        .route("/v1/responses/{*laneway_stored}", any(async || responses::not_stored()))
        .route("/v1/messages", post(messages::answer).fallback(not_for_messages))
        .route("/v1/messages/count_tokens", post(messages::count_tokens).fallback(not_for_messages))
        .route("/tokenize", post(tokens::tokenize))
        .route("/detokenize", post(tokens::detokenize))
        .route("/v1/models", get(models))
        .route("/v1/models/{*laneway_model}", get(model))
        .route("/health", get(health))
        .route("/metrics", get(metrics))
        .method_not_allowed_fallback(async |method| wrong_method(method))
}

fn wrong_method(method: Method) -> ApiError {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes no {method}"))
}

async fn models(State(server): Shared, head: Parts) -> Result<Json<Value>, ApiError> {
    let _ = server.authorize(&head)?;
    Ok(Json(json!({"object": "list", "data": [model_object(&server)]})))
}

/// Describes one model. Its name is the last path parameter, because an application that nests this
/// router may have parameters of its own before it.
async fn model(
    State(server): Shared,
    head: Parts,
    path: Result<Path<Vec<String>>, PathRejection>,
) -> Result<Json<Value>, ApiError> {
    let name = path.map_err(ApiError::bad_request)?.0.pop().unwrap_or_default();
    server.authorize(&head).and_then(|_| match name == *server.model {
        true => Ok(Json(model_object(&server))),
        false => Err(ApiError::no_model(&name, &server.model)),
    })
}

fn model_object(server: &Server) -> Value {
    json!({
        "id": &*server.model,
        "object": "model",
        "created": server.created,
        "owned_by": "laneway",
        "max_model_len": server.longest_request().0,
    })
}

async fn health(State(server): Shared) -> Result<Json<Value>, ApiError> {
    check_health(&server).map(|()| Json(json!({"status": "serving"})))
}

pub(crate) fn check_health(server: &Server) -> Result<(), ApiError> {
    match server.engine.engine().health() {
        Health::Serving => Ok(()),
        Health::Draining => {
            Err(ApiError::unavailable("the engine is draining").code("shutting_down"))
        }
        health => Err(ApiError::unavailable(health).code("engine_lost")),
    }
}

async fn metrics(State(server): Shared) -> Response {
    let mut text = load_gauges(&server.model, &server.engine.engine().report());
    text.extend(server.metrics.as_ref().map(crate::Metrics::render));
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response()
}
