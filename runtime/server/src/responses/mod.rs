//! OpenAI's `/v1/responses`, without its stored state: each request brings its whole conversation.

mod input;
mod read;
mod write;

use axum::http::StatusCode;

pub(crate) use self::read::read;
use crate::ApiError;

/// What follows the name of a field that refers to stored state, in its error.
const STATELESS: &str =
    "is not supported: this server stores nothing, so send the whole conversation in `input`";

/// The error for the routes that fetch, cancel or delete a stored response.
pub(crate) fn not_stored() -> ApiError {
    let message = "this server stores no responses, and has no route below /v1/responses";
    ApiError::new(StatusCode::NOT_FOUND, message).code("not_stored")
}
