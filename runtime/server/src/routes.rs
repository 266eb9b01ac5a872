//! The HTTP handlers.

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use laneway_engine::Health;
use serde_json::{Value, json};

use crate::metrics::load_gauges;
use crate::parse::Api;
use crate::{ApiError, Server, body, intake};

type Shared = State<Arc<Server>>;

pub(crate) fn router() -> Router<Arc<Server>> {
    Router::new()
        .route("/v1/chat/completions", post(|server, request| answer(Api::Chat, server, request)))
        .route("/v1/completions", post(|server, request| answer(Api::Text, server, request)))
        .route("/v1/models", get(models))
        .route("/v1/models/{*laneway_model}", get(model))
        .route("/health", get(health))
        .route("/metrics", get(metrics))
        .method_not_allowed_fallback(async |method: Method| {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes no {method}"))
        })
}

/// Handles both completion routes. If the client disconnects, this future or the response's body is
/// dropped, which cancels the engine's requests.
async fn answer(api: Api, State(server): Shared, request: Request) -> Result<Response, ApiError> {
    let (head, mut body) = request.into_parts();
    let submit = async {
        let caller = server.authorize(&head)?;
        check_health(&server)?;
        intake::submit(&server, api, caller, &head.headers, &mut body).await
    };
    let (reply, choices) = submit.await.inspect_err(|_| body::discard(&head.headers, body))?;
    reply.send(choices, &server).await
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
    let capabilities = server.engine.engine().capabilities();
    json!({
        "id": &*server.model,
        "object": "model",
        "created": server.created,
        "owned_by": "laneway",
        "max_model_len": capabilities.context.min(capabilities.pool()).0,
    })
}

async fn health(State(server): Shared) -> Result<Json<Value>, ApiError> {
    check_health(&server).map(|()| Json(json!({"status": "serving"})))
}

fn check_health(server: &Server) -> Result<(), ApiError> {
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
