//! Refuses the POST requests that a page on another site can make a visitor's browser send.
//!
//! Before a browser sends JSON or an API key to another origin, it asks permission in a CORS
//! preflight, which fails unless the server or the application around it allows that origin. But
//! plain text, forms and untyped bodies are sent without a preflight, so they are refused here.
//! `curl -d` also sends a form, but has no `Origin` header and is let through.

use axum::http::header::{AsHeaderName, CONTENT_TYPE, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};

use crate::ApiError;
use crate::keys::Key;

pub(crate) fn refuse(request: &Parts) -> Result<(), ApiError> {
    if request.method != Method::POST || !is_cross_origin(request) || needed_preflight(request) {
        return Ok(());
    }
    let message = "a page on another origin must send `Content-Type: application/json`";
    Err(ApiError::new(StatusCode::FORBIDDEN, message).code("cross_site_request"))
}

/// Whether a page on another origin sent the request. Browsers send `Sec-Fetch-Site` only to HTTPS
/// and loopback addresses, so the fallback is `Origin`, which they send with every POST.
fn is_cross_origin(request: &Parts) -> bool {
    if let Some(site) = header(request, "sec-fetch-site") {
        return !matches!(site, "same-origin" | "none");
    }
    let host = header(request, HOST).or(request.uri.authority().map(|it| it.as_str()));
    let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, it)| Some(it) == host);
    header(request, ORIGIN).is_some_and(|origin| !is_own(origin))
}

fn needed_preflight(request: &Parts) -> bool {
    let media_type = header(request, CONTENT_TYPE).and_then(|it| it.split(';').next());
    media_type.is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json"))
        || Key::sent_in(&request.headers).next().is_some()
}

/// The value of a header. One that isn't valid text counts as present and empty.
fn header(request: &Parts, name: impl AsHeaderName) -> Option<&str> {
    request.headers.get(name).map(|value| value.to_str().unwrap_or_default())
}
