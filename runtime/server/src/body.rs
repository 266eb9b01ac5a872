//! Receiving request bodies, within a limit on each and on all together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::header::{CONTENT_ENCODING, EXPECT};
use axum::http::{HeaderMap, StatusCode};
use futures::StreamExt;
use tokio::time::timeout;

use crate::{ApiError, limits};

/// How long a refused body is still read.
const LINGER: Duration = Duration::from_secs(10);

/// Takes bodies in, and counts the bytes of those that are not yet prompts.
#[derive(Debug)]
pub(crate) struct Intake {
    largest: usize,
    held: Arc<AtomicUsize>,
}

/// One body's part of the count, until it is dropped.
pub(crate) struct Share {
    bytes: usize,
    of: Arc<AtomicUsize>,
}

impl Intake {
    pub fn new(largest: usize) -> Self {
        Self { largest, held: Arc::default() }
    }

    pub async fn receive(
        &self,
        headers: &HeaderMap,
        body: Body,
    ) -> Result<(Vec<u8>, Share), ApiError> {
        if let Err(error) = self.screen(headers, &body) {
            discard(headers, body);
            return Err(error);
        }
        let mut chunks = body.into_data_stream();
        self.read(&mut chunks).await.inspect_err(|_| linger(chunks))
    }

    fn screen(&self, headers: &HeaderMap, body: &Body) -> Result<(), ApiError> {
        if headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            let message = "the body must not be compressed";
            return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
        }
        self.check_length(body.size_hint().lower().try_into().unwrap_or(usize::MAX))
    }

    async fn read(&self, chunks: &mut BodyDataStream) -> Result<(Vec<u8>, Share), ApiError> {
        let silent = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body stopped coming");
        let broken = |cause| ApiError::bad_request(format!("the body can't be read: {cause}"));
        let (mut bytes, mut share) = (Vec::new(), Share { bytes: 0, of: self.held.clone() });
        while let Some(chunk) = timeout(limits::SILENCE, chunks.next()).await.map_err(silent)? {
            let chunk = chunk.map_err(broken)?;
            self.check_length(bytes.len() + chunk.len())?;
            if share.grow(chunk.len()) > self.largest.saturating_mul(limits::BODIES) {
                let message = "too many large requests are coming in at once";
                return Err(ApiError::unavailable(message).code("overloaded"));
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, share))
    }

    fn check_length(&self, bytes: usize) -> Result<(), ApiError> {
        if bytes <= self.largest {
            return Ok(());
        }
        let message = format!("the body is past the limit of {} bytes", self.largest);
        Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message).code("request_too_large"))
    }
}

impl Share {
    /// Returns the new count of all bodies.
    fn grow(&mut self, bytes: usize) -> usize {
        self.bytes += bytes;
        self.of.fetch_add(bytes, Ordering::Relaxed) + bytes
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.of.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// Lets go of a body that is refused unread. A client that waits to be asked for it isn't asked.
pub(crate) fn discard(headers: &HeaderMap, body: Body) {
    if !headers.contains_key(EXPECT) && !body.is_end_stream() {
        linger(body.into_data_stream());
    }
}

/// Most clients send the whole body before they read. If the connection closed under them, they
/// would report a broken pipe, and not our error.
fn linger(mut chunks: BodyDataStream) {
    tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = chunks.next().await {} }));
}
