//! Errors in Anthropic's JSON format, with its statuses.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::THREAD;
use crate::ApiError;
use crate::error::{OVERLOADED, PAST_CONTEXT};

/// The status that Anthropic's API has for being overloaded.
const OVERLOADED_STATUS: u16 = 529;

#[derive(derive_more::From)]
pub(crate) struct MessagesError(pub ApiError);

impl MessagesError {
    /// The error's JSON. It is the response's body, or the last event of a stream that fails.
    pub(super) fn to_json(&self) -> Value {
        let ApiError { status, message, code, param } = &self.0;
        let kind = match *status {
            StatusCode::UNAUTHORIZED => "authentication_error",
            StatusCode::FORBIDDEN => "permission_error",
            StatusCode::NOT_FOUND => "not_found_error",
            StatusCode::REQUEST_TIMEOUT => "timeout_error",
            StatusCode::PAYLOAD_TOO_LARGE => "request_too_large",
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            _ if *code == Some(OVERLOADED) => "overloaded_error",
            _ if status.is_server_error() => "api_error",
            _ => "invalid_request_error",
        };
        // Agents look for these words to know when to compact.
        let opening = if *code == Some(PAST_CONTEXT) { "prompt is too long: " } else { "" };
        let mut error = json!({"type": kind, "message": format!("{opening}{message}")});
        if param.as_deref() == Some(THREAD) {
            // Given this, the tool runner of Anthropic's client goes on without a stored thread.
            error["details"] = json!({"error_code": "thread_unsupported_request"});
        }
        json!({"type": "error", "error": error})
    }
}

impl IntoResponse for MessagesError {
    fn into_response(self) -> Response {
        let (body, is_overloaded) = (self.to_json(), self.0.code == Some(OVERLOADED));
        let status = StatusCode::from_u16(OVERLOADED_STATUS).ok().filter(|_| is_overloaded);
        (status.unwrap_or(self.0.status), self.0.respond_with(body)).into_response()
    }
}
