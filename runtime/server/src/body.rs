//! Receives a request's body, and charges its bytes to the engine's memory budget as they arrive.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::header::{CONTENT_ENCODING, EXPECT};
use axum::http::{HeaderMap, StatusCode};
use futures::StreamExt;
use laneway_core::Bytes;
use laneway_engine::{Arrival, Charge};
use tokio::time::{Instant, timeout, timeout_at};

use crate::parse::json::BodySize;
use crate::{ApiError, limits};

/// How long the rest of a refused body is still read and discarded. See [`linger`].
const LINGER: Duration = Duration::from_secs(10);

/// A received body, with its charge against the memory budget.
pub(crate) struct Received {
    pub bytes: Vec<u8>,
    pub size: BodySize,
    charge: Charge,
}

/// Receives a body of at most `limit` bytes. If the request is refused before any of the body is
/// received, `body` is left untouched, so that the caller can discard it.
pub(crate) async fn receive(
    headers: &HeaderMap,
    body: &mut Body,
    limit: usize,
    arrival: &Arrival,
) -> Result<Received, ApiError> {
    if headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        let message = "the body must not be compressed";
        return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    check_length(body.size_hint().lower().try_into().unwrap_or(usize::MAX), limit)?;
    let charge = arrival.try_charge(Bytes::ZERO)?;
    let declared = body.size_hint().exact().and_then(|length| length.try_into().ok());
    let mut chunks = std::mem::take(body).into_data_stream();
    let (bytes, size) = (Vec::new(), BodySize::default());
    let read = Received { bytes, size, charge }.fill(&mut chunks, declared.unwrap_or(limit), limit);
    let received = arrival.within(read).await.unwrap_or_else(|error| Err(error.into()));
    received.inspect_err(|_| linger(chunks))
}

fn check_length(bytes: usize, limit: usize) -> Result<(), ApiError> {
    if bytes <= limit {
        return Ok(());
    }
    Err(ApiError::too_large(format_args!("the body is past the limit of {limit} bytes")))
}

impl Received {
    /// Reads the body to its end. Only bytes that have arrived are charged, and not the declared
    /// length, because a client could otherwise exhaust the budget by sending headers alone.
    async fn fill(
        mut self,
        chunks: &mut BodyDataStream,
        expected: usize,
        limit: usize,
    ) -> Result<Self, ApiError> {
        let slow = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body stopped coming");
        let broken = |cause| ApiError::bad_request(format!("the body can't be read: {cause}"));
        let began = Instant::now();
        loop {
            let earned = Duration::from_secs((self.bytes.len() / limits::SLOWEST_BODY) as u64);
            let deadline = (began + earned).min(Instant::now()) + limits::SILENCE;
            let Some(chunk) = timeout_at(deadline, chunks.next()).await.map_err(slow)? else {
                return Ok(self);
            };
            let chunk = chunk.map_err(broken)?;
            let length = self.bytes.len() + chunk.len();
            check_length(length, limit)?;
            if length > self.bytes.capacity() {
                let capacity = (2 * self.bytes.capacity()).min(expected).max(length);
                self.charge.grow_to(Bytes::of(capacity))?;
                self.bytes.reserve_exact(capacity - self.bytes.len());
            }
            self.bytes.extend_from_slice(&chunk);
            self.size.add(&chunk);
        }
    }
}

/// Discards the body of a request that is refused, if it is still unread. A client that sent
/// `Expect: 100-continue` is still waiting for permission to send the body, so its body is left
/// alone.
pub(crate) fn discard(headers: &HeaderMap, body: Body) {
    if !headers.contains_key(EXPECT) && !body.is_end_stream() {
        linger(body.into_data_stream());
    }
}

/// Reads and drops the rest of a body in the background. Most clients send the whole body before
/// they read the response, so if the connection closed early they would report a broken pipe
/// instead of our error.
fn linger(mut chunks: BodyDataStream) {
    tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = chunks.next().await {} }));
}
