//! Sends a request's answers, as one JSON object or as server-sent events. A protocol's [`Writer`]
//! says what is in them.

pub(crate) mod blocks;
mod usage;

use std::time::{Duration, SystemTime};

use axum::body::Bytes as Shared;
use axum::http::header::CONTENT_TYPE;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt, stream};
use laneway_core::Bytes;
use laneway_engine::Charge;
use laneway_text::Pool;
use tokio::time::timeout;

pub(crate) use self::usage::Usage;
use crate::choices::{ChoiceDelta, Choices};
use crate::operator::Tally;
use crate::{ApiError, Server, limits};

pub(crate) type Events = Vec<Result<Event, axum::Error>>;

/// Writes one reply in one protocol's format.
pub(crate) trait Writer: Send {
    /// The id that the client sees.
    fn id(&self) -> &str;

    /// The most memory that the writer needs for an empty answer.
    fn memory(&self) -> Bytes {
        Bytes::ZERO
    }

    /// Whether the writer holds the whole answer even when that is streamed.
    fn keeps_answer(&self) -> bool {
        true
    }

    /// About how many bytes `delta` adds to the reply.
    fn size_of(&self, delta: &ChoiceDelta) -> usize {
        text_size(delta)
    }

    /// Takes in the next part of an answer.
    fn add(&mut self, delta: ChoiceDelta);

    /// The JSON of a reply that is not streamed, once everything has been added.
    fn whole(&mut self, usage: &Usage) -> serde_json::Result<Vec<u8>>;

    /// The events for what has been added since the last call. The first call may come before
    /// anything has been added.
    fn events(&mut self, usage: &Usage) -> Events;

    /// The events that end a stream, which has either finished or met a `failure`.
    fn last_events(&mut self, usage: &Usage, failure: Option<ApiError>) -> Events;
}

/// About how many bytes of a reply the text, the reasoning and the calls of `delta` take.
pub(crate) fn text_size(delta: &ChoiceDelta) -> usize {
    let calls = delta.calls.iter().map(|call| {
        escaped_size(&call.arguments)
            + call.name.as_ref().map_or(0, |name| name.len() + limits::CALL)
    });
    escaped_size(&delta.text) + escaped_size(&delta.reasoning) + calls.sum::<usize>()
}

/// How many bytes `text` takes inside a JSON string.
pub(crate) fn escaped_size(text: &str) -> usize {
    let size = |byte| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => r"\n".len(),
        ..b' ' => r"\u0000".len(),
        _ => 1,
    };
    text.bytes().map(size).sum()
}

/// A new id for a reply.
pub(crate) fn new_id(prefix: &str) -> String {
    format!("{prefix}{:032x}", fastrand::u128(..))
}

pub(crate) fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

/// The reply to one HTTP request.
pub(crate) struct Reply {
    writer: Box<dyn Writer>,
    is_streamed: bool,
    usage: Usage,
    tally: Tally,
    /// About how many bytes of the answer the writer holds.
    size: usize,
    /// The request's charge against the memory budget, held until the reply's last byte is sent.
    charge: Charge,
    /// What `charge` was before the answer began.
    base: Bytes,
}

/// A reply's JSON, together with the charge for its memory, which is released when the connection
/// has sent it.
struct Unsent {
    json: Vec<u8>,
    _charge: Charge,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}

/// A response of `json`, which holds `charge` until it has been sent. The charge is cut down to `base`
/// and the size of the JSON.
pub(crate) fn json(mut json: Vec<u8>, mut charge: Charge, base: Bytes) -> Response {
    json.shrink_to_fit();
    charge.shrink_to(base + Bytes::of(json.len()));
    let json = Shared::from_owner(Unsent { json, _charge: charge });
    ([(CONTENT_TYPE, "application/json")], json).into_response()
}

impl Reply {
    pub fn new(
        writer: Box<dyn Writer>,
        stream: bool,
        prompt_tokens: u64,
        charge: Charge,
        tally: Tally,
    ) -> Self {
        let (usage, base) = (Usage::new(prompt_tokens), charge.bytes());
        tally.count(&usage, None);
        Self { writer, is_streamed: stream, usage, tally, size: 0, charge, base }
    }

    pub async fn send(self, choices: Choices, server: &Server) -> Result<Response, ApiError> {
        match self.is_streamed {
            true => self.stream(choices, server.keep_alive).await,
            false => self.whole(choices, server.reply_limit).await,
        }
    }

    /// Hands `delta` to the writer, and charges for what that then holds, which may be up to
    /// `limit` bytes.
    fn add(&mut self, delta: ChoiceDelta, limit: usize) -> Result<(), ApiError> {
        if !self.is_streamed || self.writer.keeps_answer() {
            self.size += self.writer.size_of(&delta);
        }
        if self.size > limit {
            let fault =
                format!("must be true for a reply of over {limit} bytes: set it, or ask for less");
            return Err(ApiError::field("stream", fault).code("reply_too_large"));
        }
        // Charge a multiple of the size, because a reply is held as text or tokens, as values and
        // as JSON at the same time. A stream's last events may each repeat all of it.
        let copies = if self.is_streamed { 12 } else { 4 };
        self.charge
            .grow_to(self.base + Bytes::of((copies * self.size).next_multiple_of(4 << 10)))?;
        self.usage.add(&delta);
        self.tally.count(&self.usage, delta.stop.as_ref());
        self.writer.add(delta);
        Ok(())
    }

    async fn whole(mut self, mut choices: Choices, limit: usize) -> Result<Response, ApiError> {
        while let Some(delta) = choices.deltas.try_next().await? {
            self.add(delta, limit)?;
        }
        // Serialise on another thread, because with log-probabilities a reply can be many
        // megabytes.
        let Self { mut writer, usage, size, charge, base, .. } = self;
        let write = Pool::for_text(size).run(move |_| {
            Ok(json(writer.whole(&usage).map_err(ApiError::internal)?, charge, base))
        });
        write.await
    }

    /// Replies with server-sent events. A comment line, which clients ignore, is sent whenever
    /// `keep_alive` passes with no event.
    async fn stream(
        mut self,
        choices: Choices,
        keep_alive: Duration,
    ) -> Result<Response, ApiError> {
        // Delay the HTTP status until the first token, or for at most `keep_alive`, so that a
        // policy's refusal can still be a 429.
        let mut deltas = choices.deltas;
        if let Some(first) = timeout(keep_alive, deltas.try_next()).await.unwrap_or(Ok(None))? {
            self.add(first, usize::MAX)?;
        }
        let first = self.writer.events(&self.usage);
        // The reply stays in the state after its last events are made, so that they are paid for
        // until they have been taken.
        let rest = stream::unfold((self, Some(deltas)), async |(mut reply, deltas)| {
            let mut deltas = deltas?;
            let next = deltas.next().await;
            Some(match next.map(|delta| reply.add(delta?, usize::MAX)) {
                Some(Ok(())) => (reply.writer.events(&reply.usage), (reply, Some(deltas))),
                end => {
                    let failure =
                        end.and_then(Result::err).inspect(|error| reply.tally.fail(error));
                    (reply.writer.last_events(&reply.usage, failure), (reply, None))
                }
            })
        });
        let events = stream::iter(first).chain(rest.flat_map(stream::iter));
        let events = Sse::new(events).keep_alive(KeepAlive::new().interval(keep_alive));
        // Without this header, nginx holds events back until its buffer is full.
        Ok(([("x-accel-buffering", "no")], events).into_response())
    }
}
