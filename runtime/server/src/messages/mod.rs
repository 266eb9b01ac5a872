//! Anthropic's `/v1/messages` and `/v1/messages/count_tokens`.

mod error;
mod history;
mod read;
mod write;

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::response::Response;
use serde_json::{Value, json};

pub(crate) use self::error::MessagesError;
use crate::intake::{self, Intake};
use crate::{ApiError, Server};

/// The field that asks for a conversation to be stored.
const THREAD: &str = "thread";

pub(crate) async fn answer(
    State(server): State<Arc<Server>>,
    request: Request,
) -> Result<Response, MessagesError> {
    Ok(intake::answer(&server, request, read::read).await?)
}

/// Counts a prompt's tokens. That takes no place in the queue, and works past the context, so that
/// a client can learn how much it must cut.
pub(crate) async fn count_tokens(
    State(server): State<Arc<Server>>,
    request: Request,
) -> Result<Json<Value>, MessagesError> {
    let (head, body) = request.into_parts();
    let intake = intake::receive(&server, &head, body, read::read_to_count).await?;
    let Intake { body: (template, chat), mut arrival, body_charge: _body, held: _held, .. } =
        intake;
    arrival.describe(&template);
    let ids = server.engine.count_for(&arrival, chat).await.map_err(ApiError::from)?;
    Ok(Json(json!({"input_tokens": ids.len()})))
}
