//! Writing answers as OpenAI does: in one object, or as server-sent events.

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

use crate::choices::{Choices, Piece};
use crate::logprobs::{Logprobs, Offset};
use crate::order::{Api, Format};
use crate::{ApiError, Server, limits};

/// The reply to one HTTP request.
pub(crate) struct Reply {
    pub id: String,
    created: u64,
    model: Arc<str>,
    tokenizer: Tokenizer,
    format: Format,
    usage: Usage,
    /// For each prompt, the least that any choice found cached. The others may have taken the
    /// pages that this one read.
    cached: BTreeMap<usize, Tokens>,
    drafts: Vec<Draft>,
    /// Pays for the exchange until the last byte of the reply has been taken.
    charge: Charge,
}

/// A reply's JSON, which stays charged for until the connection has sent it.
struct Unsent {
    json: Vec<u8>,
    _charge: Charge,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}

/// What one choice has that is not yet written.
#[derive(Clone, Default)]
struct Draft {
    text: String,
    tokens: Vec<Token>,
    finish: Option<Finish>,
    /// Whether some of the choice has been written.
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
            drafts: Vec::new(),
            charge,
        }
    }

    pub async fn send(mut self, choices: Choices, server: &Server) -> Result<Response, ApiError> {
        self.drafts.resize(choices.count, Draft::default());
        self.usage.prompt_tokens = choices.prompt_tokens;
        self.usage.total_tokens = choices.prompt_tokens;
        match self.format.stream {
            true => self.stream(choices, server.keep_alive).await,
            false => self.whole(choices, server.reply_limit).await,
        }
    }

    async fn whole(mut self, mut choices: Choices, limit: usize) -> Result<Response, ApiError> {
        let (mut size, base) = (0, self.charge.bytes());
        while let Some(piece) = choices.pieces.try_next().await? {
            let token = piece.token.as_ref().filter(|_| self.format.logprobs);
            size += piece.text.len() + token.map_or(0, |it| (1 + it.top.len()) * limits::LOGPROB);
            if size > limit {
                let fault = format!(
                    "must be true for a reply of over {limit} bytes: set it, or ask for less"
                );
                return Err(ApiError::field("stream", fault).code("reply_too_large"));
            }
            // It is held as tokens, then also as entries, and then also as JSON.
            self.charge.grow_to(base + Bytes::of((4 * size).next_multiple_of(4 << 10)))?;
            self.add(piece);
        }
        // With log-probabilities it can run to many megabytes.
        let write = Pool::for_text(size).run(move |_| {
            let mut json = serde_json::to_vec(&self.write(0..choices.count, true))?;
            json.shrink_to_fit();
            self.charge.shrink_to(base + Bytes::of(json.len()));
            Ok::<_, serde_json::Error>(Unsent { json, _charge: self.charge })
        });
        let json = Shared::from_owner(write.await.map_err(ApiError::internal)?);
        Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
    }

    /// It is never silent for longer than `keep_alive`.
    async fn stream(self, choices: Choices, keep_alive: Duration) -> Result<Response, ApiError> {
        // The status waits for the first token, so that a policy's refusal can still be a 429.
        let mut pieces = choices.pieces;
        let first = timeout(keep_alive, pieces.try_next()).await.unwrap_or(Ok(None))?;
        let pieces = stream::iter(first.map(Ok)).chain(pieces);

        let events = stream::unfold(Some((self, pieces)), async |state| {
            let (mut reply, mut pieces) = state?;
            let piece = pieces.next().await;
            let goes_on = matches!(piece, Some(Ok(_)));
            Some((reply.event(piece)?, goes_on.then_some((reply, pieces))))
        });
        let events = events.chain(stream::iter([Ok(Event::default().data("[DONE]"))]));
        let events = Sse::new(events).keep_alive(KeepAlive::new().interval(keep_alive));
        // Otherwise nginx holds events back until its buffer is full.
        Ok(([("x-accel-buffering", "no")], events).into_response())
    }

    fn event(&mut self, piece: Option<Result<Piece, Error>>) -> Option<Result<Event, axum::Error>> {
        let event = Event::default();
        match piece {
            Some(Ok(piece)) => {
                let index = piece.index;
                self.add(piece);
                Some(event.json_data(self.write(index..index + 1, self.format.running_usage)))
            }
            Some(Err(error)) => Some(event.json_data(ApiError::from(error).to_json())),
            None => self.format.last_usage.then(|| event.json_data(self.write(0..0, true))),
        }
    }

    fn add(&mut self, Piece { index, text, token, finish, prompt, cached }: Piece) {
        let (usage, draft) = (&mut self.usage, &mut self.drafts[index]);
        usage.completion_tokens += u64::from(token.is_some());
        usage.total_tokens = usage.prompt_tokens + usage.completion_tokens;
        let before = self.cached.get(&prompt).copied();
        let least = before.map_or(cached, |before| before.min(cached));
        self.cached.insert(prompt, least);
        usage.prompt_tokens_details.cached_tokens += u64::from(least.0);
        usage.prompt_tokens_details.cached_tokens -= u64::from(before.unwrap_or_default().0);
        draft.text += &text;
        draft.tokens.extend(token.filter(|_| self.format.logprobs));
        draft.finish = finish;
    }

    /// Empties the drafts of these choices into an object.
    fn write(&mut self, choices: std::ops::Range<usize>, has_usage: bool) -> Completion<'_> {
        let Self { id, created, model, tokenizer, format, usage, drafts, .. } = self;
        let object = match (format.api, format.stream) {
            (Api::Text, _) => "text_completion",
            (Api::Chat, false) => "chat.completion",
            (Api::Chat, true) => "chat.completion.chunk",
        };
        let choices = choices.map(|index| drafts[index].write(index, *format, tokenizer)).collect();
        // A stream that will end with the usage has `null` for it until then.
        let usage = (has_usage || format.last_usage).then_some(has_usage.then_some(*usage));
        Completion { id, object, created: *created, model, choices, usage }
    }
}

impl Draft {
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
