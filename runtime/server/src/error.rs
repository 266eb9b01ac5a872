//! Errors in OpenAI's JSON format, and the HTTP status for each of the engine's errors.
//!
//! An error caused by the request never gets a 5xx status. Routers count those against the replica,
//! so one bad caller could otherwise take every replica out of service.

use std::fmt::Display;

use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderName, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::{Extension, Json};
use laneway_core::{Failure, Fault, NoToken, Refusal};
use laneway_engine::Error;
use laneway_text::TextError;
use serde_json::{Value, json};

pub(crate) const PAST_CONTEXT: &str = "context_length_exceeded";
pub(crate) const OVERLOADED: &str = "overloaded";
const UNSUPPORTED: &str = "unsupported_parameter";
const TIMEOUT: &str = "timeout";

/// The header that tells OpenAI's clients not to retry, when it is `false`. They retry a 408 twice
/// by default, and would then wait three times the `timeout_ms` that was asked for.
const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");

/// An HTTP error response, with a body in OpenAI's format, or in Anthropic's on its routes.
///
/// Statuses 429 and 503 come with a `Retry-After` header, and 401 with `WWW-Authenticate`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub(crate) status: StatusCode,
    pub(crate) message: String,
    pub(crate) param: Option<String>,
    pub(crate) code: Option<&'static str>,
}

impl ApiError {
    /// An error with this status, whose body shows `message` to the caller.
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string(), param: None, code: None }
    }

    /// A 401, for a caller whose key is missing or wrong.
    pub fn unauthorized(message: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, message).code("invalid_api_key")
    }

    /// Sets the body's `code` field, by which programs tell errors apart.
    #[must_use]
    pub fn code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    /// The code, for the log. The message is never logged, because it may quote the request.
    pub(crate) fn code_for_log(&self) -> &'static str {
        self.code.unwrap_or("error")
    }

    pub(crate) fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn too_large(message: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, message).code("request_too_large")
    }

    pub(crate) fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub(crate) fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    /// A 400 for the field `param`. The message is the field's name followed by `fault`.
    pub(crate) fn field(param: &str, fault: impl Display) -> Self {
        Self::bad_request(format!("`{}` {fault}", clip(param))).param(param)
    }

    pub(crate) fn unsupported(param: &str, fault: impl Display) -> Self {
        Self::field(param, fault).code(UNSUPPORTED)
    }

    /// One error with the messages of all `errors`, and the rest of the first.
    pub(crate) fn all(errors: impl IntoIterator<Item = Self>) -> Option<Self> {
        let join =
            |all: Self, next: Self| Self { message: all.message + "; " + &next.message, ..all };
        errors.into_iter().reduce(join)
    }

    pub(crate) fn no_model(asked: &str, served: &str) -> Self {
        let message = format!("there is no model `{}`: this server has `{served}`", clip(asked));
        Self::new(StatusCode::NOT_FOUND, message).param("model").code("model_not_found")
    }

    pub(crate) fn param(self, param: &str) -> Self {
        Self { param: Some(clip(param).to_owned()), ..self }
    }

    /// The error's JSON. It is the response's body, or the last event of a stream that fails.
    pub(crate) fn to_json(&self) -> Value {
        let Self { status, message, param, code } = self;
        let kind = match *status {
            StatusCode::UNAUTHORIZED => "authentication_error",
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            _ if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        json!({"error": {"message": message, "type": kind, "param": param, "code": code}})
    }

    /// A response with the headers that this error needs, and with a protocol's `body`. The error
    /// itself is in the response's extensions, for layers to log.
    pub(crate) fn respond_with(self, body: Value) -> Response {
        let header = match self.status {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some((RETRY_AFTER, "1"))
            }
            _ => (self.code == Some(TIMEOUT)).then_some((SHOULD_RETRY, "false")),
        };
        (self.status, AppendHeaders(header), Extension(self), Json(body)).into_response()
    }
}

/// Shortens text from the request to 200 bytes, for quoting in an error.
pub(crate) fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(200)]
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let body = self.to_json();
        self.respond_with(body)
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let busy = || Self::new(StatusCode::TOO_MANY_REQUESTS, &error);
        match &error {
            Error::Refused(refusal) => match refusal {
                Refusal::QueueFull { .. } => busy().code("queue_full"),
                Refusal::ByRule { .. } => busy().code("refused_by_policy"),
                Refusal::OverBudget { .. } => Self::unavailable(refusal).code(OVERLOADED),
                Refusal::PastBudget { .. } => Self::too_large(&error),
                Refusal::ShuttingDown => Self::unavailable(refusal).code("shutting_down"),
                Refusal::PastContext { .. } | Refusal::PastPool { .. } => {
                    Self::bad_request(refusal).code(PAST_CONTEXT)
                }
                Refusal::BadSetting { setting, .. } => Self::bad_request(refusal).param(setting),
                _ => Self::bad_request(refusal),
            },
            Error::Failed(Failure::TimedOut(_)) => {
                Self::new(StatusCode::REQUEST_TIMEOUT, &error).code(TIMEOUT)
            }
            Error::Failed(Failure::Unread(_)) => {
                Self::new(StatusCode::REQUEST_TIMEOUT, &error).code("stream_not_read")
            }
            Error::Failed(Failure::NoToken(NoToken::Constraint(_))) => {
                Self::bad_request(&error).code("constraint_failed")
            }
            Error::Failed(Failure::NoToken(NoToken::NoMemory(refusal))) => {
                Self { message: error.to_string(), ..Error::Refused(refusal.clone()).into() }
            }
            Error::Failed(Failure::Aborted) => Self::unavailable(&error).code("shutting_down"),
            Error::Failed(Failure::Stopped | Failure::Backend(Fault::Lost(_))) => {
                Self::unavailable(&error).code("engine_lost")
            }
            _ => Self::internal(&error),
        }
    }
}

impl From<TextError> for ApiError {
    fn from(error: TextError) -> Self {
        match error {
            TextError::PastContext { .. } | TextError::PicturesPastContext { .. } => {
                Self::bad_request(error).code(PAST_CONTEXT)
            }
            TextError::Grammar { ref path, .. } => Self::bad_request(&error).param(path),
            TextError::Chat { field, cause, .. } => match field.strip_prefix("variables") {
                Some(rest) => Self::field(&format!("chat_template_kwargs{rest}"), cause),
                None => Self::field(&field, cause),
            },
            TextError::NoTools => Self::bad_request(error).param("tools").code(UNSUPPORTED),
            TextError::Engine(error) => error.into(),
            TextError::File { .. } | TextError::Template(_) | TextError::Panicked(_) => {
                Self::internal(error)
            }
            _ => Self::bad_request(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;
    use laneway_core::Bytes;
    use laneway_text::{Message, Pool, Tokenizer};

    use super::*;

    /// The error for a chat of one message that says "odd".
    fn failure(template: &str) -> ApiError {
        let tokenizer = Tokenizer::from_json(&laneway_suite::tiny::tokenizer(), Some(template));
        tokenizer.unwrap().encode_chat(&[Message::user("odd")]).unwrap_err().into()
    }

    /// A template that works for ordinary chats, but evaluates `expression` if the message is
    /// "odd".
    fn if_odd(expression: &str) -> String {
        format!("{{{{ ({expression}) if messages[0].content == 'odd' else messages }}}}")
    }

    #[test]
    fn messages_that_break_the_template_are_a_bad_request() {
        for expression in ["messages[1].role.x.y", "raise_exception('no')", "messages[1].strip()"] {
            let error = failure(&if_odd(expression));
            assert_eq!(error.status, StatusCode::BAD_REQUEST, "{error}");
        }
    }

    #[test]
    fn a_grammar_that_finds_no_memory_fails_as_any_other_charge_does() {
        for (refusal, status, code) in [
            (Refusal::OverBudget { budget: Bytes(1) }, 503, OVERLOADED),
            (Refusal::PastBudget { needs: Bytes(2), most: Bytes(1) }, 413, "request_too_large"),
        ] {
            let error = ApiError::from(Error::Failed(Failure::NoToken(NoToken::NoMemory(refusal))));
            assert_eq!((error.status.as_u16(), error.code), (status, Some(code)));
        }
    }

    #[test]
    fn a_panic_on_a_pools_thread_is_the_servers_fault() {
        let parse = |_: &_| -> Result<(), ApiError> { panic!("index {} is odd", 7) };
        let error = block_on(Pool::Short.run(parse)).unwrap_err();
        assert_eq!(error.status, StatusCode::INTERNAL_SERVER_ERROR);
        assert!(error.message.contains("index 7 is odd"), "{error}");
    }

    #[test]
    fn a_template_that_fails_by_itself_is_the_servers_fault() {
        let templates = [
            ("{{ messages | wordart }}".into(), "wordart"),
            ("{{ messages[0].content + functions.all.first }}".into(), "undefined"),
            ("<h1>Service Unavailable</h1>".into(), "leaves the messages out"),
            (if_odd("messages | wordart"), "wordart"),
            (if_odd("wordart()"), "wordart"),
            (if_odd("messages is wordart"), "wordart"),
            (if_odd("'a'.wordart()"), "wordart"),
        ];
        for (template, cause) in templates {
            let error = failure(&template);
            assert_eq!(error.status, StatusCode::INTERNAL_SERVER_ERROR, "{template}: {error}");
            assert!(error.message.contains(cause), "{template}: {error}");
        }
    }
}
