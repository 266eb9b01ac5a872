//! Writes answers in OpenAI's formats: as one JSON object, or as server-sent events.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::body::Bytes as Shared;
use axum::http::header::CONTENT_TYPE;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt, stream};
use laneway_core::{Bytes, Finish, Token, Tokens};
use laneway_engine::{Charge, Error};
use laneway_text::{Pool, Tokenizer};
use serde::Serialize;
use tokio::time::timeout;

use crate::choices::{ChoiceDelta, Choices};
use crate::logprobs::{Logprobs, Offset};
use crate::parse::{Api, Format};
use crate::{ApiError, Server, limits};

/// The reply to one HTTP request.
pub(crate) struct Reply {
    pub id: String,
    created: u64,
    model: Arc<str>,
    tokenizer: Tokenizer,
    format: Format,
    usage: Usage,
    /// For each prompt, the fewest cached tokens that any of its choices had. That is the true
    /// cache hit, since the other choices may have reused pages that this request itself filled.
    cached: BTreeMap<usize, Tokens>,
    pending: Vec<Pending>,
    /// The request's charge against the memory budget, held until the reply's last byte is sent.
    charge: Charge,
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

/// The output of one choice that has not been written to the reply yet.
#[derive(Clone, Default)]
struct Pending {
    text: String,
    tokens: Vec<Token>,
    finish: Option<Finish>,
    /// Whether any of this choice has been written. Only its first delta has a `role`.
    has_begun: bool,
    offset: Offset,
}

#[derive(Serialize)]
struct Completion<'a> {
    id: &'a str,
    object: &'static str,
    created: u64,
    model: &'a str,
    choices: Vec<Choice<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Option<Usage>>,
}

#[derive(Serialize)]
struct Choice<'a> {
    index: usize,
    #[serde(flatten)]
    content: Content,
    logprobs: Option<Logprobs<'a>>,
    finish_reason: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Content {
    Text(String),
    Message {
        role: &'static str,
        content: String,
        refusal: (),
    },
    Delta {
        #[serde(skip_serializing_if = "Option::is_none")]
        role: Option<&'static str>,
        content: String,
    },
}

#[derive(Clone, Copy, Default, Serialize)]
struct Usage {
    prompt_tokens: u64,
    completion_tokens: u64,
    total_tokens: u64,
    prompt_tokens_details: PromptDetails,
}

#[derive(Clone, Copy, Default, Serialize)]
struct PromptDetails {
    cached_tokens: u64,
}

pub(crate) fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

impl Reply {
    pub fn new(model: Arc<str>, tokenizer: Tokenizer, format: Format, charge: Charge) -> Self {
        let kind = if format.api == Api::Chat { "chatcmpl" } else { "cmpl" };
        let (id, created) = (format!("{kind}-{:032x}", fastrand::u128(..)), unix_time());
        Self {
            id,
            created,
            model,
            tokenizer,
            format,
            usage: Usage::default(),
            cached: BTreeMap::new(),
            pending: Vec::new(),
            charge,
        }
    }

    pub async fn send(mut self, choices: Choices, server: &Server) -> Result<Response, ApiError> {
        self.pending.resize(choices.count, Pending::default());
        self.usage.prompt_tokens = choices.prompt_tokens;
        self.usage.total_tokens = choices.prompt_tokens;
        match self.format.stream {
            true => self.stream(choices, server.keep_alive).await,
            false => self.whole(choices, server.reply_limit).await,
        }
    }

    async fn whole(mut self, mut choices: Choices, limit: usize) -> Result<Response, ApiError> {
        let (mut size, base) = (0, self.charge.bytes());
        while let Some(delta) = choices.deltas.try_next().await? {
            let token = delta.token.as_ref().filter(|_| self.format.logprobs);
            size += delta.text.len() + token.map_or(0, |it| (1 + it.top.len()) * limits::LOGPROB);
            if size > limit {
                let fault = format!(
                    "must be true for a reply of over {limit} bytes: set it, or ask for less"
                );
                return Err(ApiError::field("stream", fault).code("reply_too_large"));
            }
            // Charge a multiple of the size, because the reply is held as tokens, as
            // log-probability entries and as JSON at the same time.
            self.charge.grow_to(base + Bytes::of((4 * size).next_multiple_of(4 << 10)))?;
            self.add(delta);
        }
        // Serialise on another thread, because with log-probabilities a reply can be many
        // megabytes.
        let write = Pool::for_text(size).run(move |_| {
            let mut json = serde_json::to_vec(&self.write(0..choices.count, true))
                .map_err(ApiError::internal)?;
            json.shrink_to_fit();
            self.charge.shrink_to(base + Bytes::of(json.len()));
            Ok::<_, ApiError>(Unsent { json, _charge: self.charge })
        });
        let json = Shared::from_owner(write.await?);
        Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
    }

    /// Replies with server-sent events. A comment line, which clients ignore, is sent whenever
    /// `keep_alive` passes with no event.
    async fn stream(self, choices: Choices, keep_alive: Duration) -> Result<Response, ApiError> {
        // Delay the HTTP status until the first token, or for at most `keep_alive`, so that a
        // policy's refusal can still be a 429.
        let mut deltas = choices.deltas;
        let first = timeout(keep_alive, deltas.try_next()).await.unwrap_or(Ok(None))?;
        let deltas = stream::iter(first.map(Ok)).chain(deltas);

        let events = stream::unfold(Some((self, deltas)), async |state| {
            let (mut reply, mut deltas) = state?;
            let delta = deltas.next().await;
            let goes_on = matches!(delta, Some(Ok(_)));
            Some((reply.event(delta)?, goes_on.then_some((reply, deltas))))
        });
        let events = events.chain(stream::iter([Ok(Event::default().data("[DONE]"))]));
        let events = Sse::new(events).keep_alive(KeepAlive::new().interval(keep_alive));
        // Without this header, nginx holds events back until its buffer is full.
        Ok(([("x-accel-buffering", "no")], events).into_response())
    }

    fn event(
        &mut self,
        delta: Option<Result<ChoiceDelta, Error>>,
    ) -> Option<Result<Event, axum::Error>> {
        let event = Event::default();
        match delta {
            Some(Ok(delta)) => {
                let index = delta.index;
                self.add(delta);
                Some(event.json_data(self.write(index..index + 1, self.format.running_usage)))
            }
            Some(Err(error)) => Some(event.json_data(ApiError::from(error).to_json())),
            None => self.format.last_usage.then(|| event.json_data(self.write(0..0, true))),
        }
    }

    fn add(&mut self, ChoiceDelta { index, text, token, finish, prompt, cached }: ChoiceDelta) {
        let (usage, pending) = (&mut self.usage, &mut self.pending[index]);
        usage.completion_tokens += u64::from(token.is_some());
        usage.total_tokens = usage.prompt_tokens + usage.completion_tokens;
        let before = self.cached.get(&prompt).copied();
        let least = before.map_or(cached, |before| before.min(cached));
        self.cached.insert(prompt, least);
        usage.prompt_tokens_details.cached_tokens += u64::from(least.0);
        usage.prompt_tokens_details.cached_tokens -= u64::from(before.unwrap_or_default().0);
        pending.text += &text;
        pending.tokens.extend(token.filter(|_| self.format.logprobs));
        pending.finish = finish;
    }

    /// Takes the pending output of `choices`, and builds the completion object for it.
    fn write(&mut self, choices: std::ops::Range<usize>, has_usage: bool) -> Completion<'_> {
        let Self { id, created, model, tokenizer, format, usage, pending, .. } = self;
        let object = match (format.api, format.stream) {
            (Api::Text, _) => "text_completion",
            (Api::Chat, false) => "chat.completion",
            (Api::Chat, true) => "chat.completion.chunk",
        };
        let choices =
            choices.map(|index| pending[index].write(index, *format, tokenizer)).collect();
        // If usage will come in a last event, OpenAI's format has `"usage": null` in the earlier
        // ones.
        let usage = (has_usage || format.last_usage).then_some(has_usage.then_some(*usage));
        Completion { id, object, created: *created, model, choices, usage }
    }
}

impl Pending {
    fn write<'a>(&mut self, index: usize, format: Format, tokenizer: &'a Tokenizer) -> Choice<'a> {
        let (content, tokens) = (std::mem::take(&mut self.text), std::mem::take(&mut self.tokens));
        let (role, has_begun) = ("assistant", std::mem::replace(&mut self.has_begun, true));
        let content = match (format.api, format.stream) {
            (Api::Text, _) => Content::Text(content),
            (Api::Chat, false) => Content::Message { role, content, refusal: () },
            (Api::Chat, true) => Content::Delta { role: (!has_begun).then_some(role), content },
        };
        let logprobs = format.logprobs.then(|| match format.api {
            Api::Chat => Logprobs::chat(tokenizer, &tokens),
            Api::Text => Logprobs::text(tokenizer, &tokens, &mut self.offset),
        });
        let reason = |finish| if finish == Finish::Length { "length" } else { "stop" };
        Choice { index, content, logprobs, finish_reason: self.finish.map(reason) }
    }
}
