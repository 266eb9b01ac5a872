//! One request's answer, as a stream of text.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::{FutureExt, Stream, StreamExt};
use laneway_core::{Finish, Request, RequestId, Token, TokenId, Tokens};
use laneway_engine::{Decode, Error, Progress, Read};

use crate::Tokenizer;
use crate::buffer::TextBuffer;
use crate::separator::Separator;

/// What one token adds to an [`Answer`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Delta {
    /// The new text, in whole characters. It is empty if the token is a special token, is only part
    /// of a character, or is held back because it might begin a stop string.
    pub text: String,
    /// The generated token. `None` only in a final delta that releases text that was held back.
    pub token: Option<Token>,
}

/// A model's answer, as a stream of one [`Delta`] per token. Dropping it cancels the request.
#[derive(derive_more::Debug)]
#[debug("Answer {{ finish: {:?}, .. }}", self.finish())]
#[must_use = "dropping an answer cancels its request"]
pub struct Answer {
    id: RequestId,
    prompt: Tokens,
    cached: Tokens,
    state: State,
    detokenizer: Detokenizer,
    /// How many more tokens must be generated before a stop string can end the answer.
    stops_ignored_for: Tokens,
    buffer: TextBuffer,
}

/// The state needed to turn one request's tokens into text.
pub(crate) struct Detokenizer {
    tokenizer: Tokenizer,
    stop_tokens: Vec<TokenId>,
    separator: Separator,
}

impl Detokenizer {
    pub fn of(request: &Request, tokenizer: &Tokenizer) -> Self {
        let (stop_tokens, separator) =
            (request.stop_tokens.clone(), tokenizer.separator(request.reply_format.is_some()));
        Self { tokenizer: tokenizer.clone(), stop_tokens, separator }
    }
}

enum State {
    Reading(Read),
    Decoding(Decode),
    Finished(Option<Finish>),
    /// The request failed. The error is kept here until any held-back text has been yielded.
    Failed(Option<Error>),
}

impl Answer {
    pub(crate) fn new(read: Read, detokenizer: Detokenizer) -> Self {
        let (id, prompt, cached) = (read.id(), read.progress().prompt, Tokens::ZERO);
        let (state, stops_ignored_for, buffer) =
            (State::Reading(read), Tokens::ZERO, TextBuffer::default());
        Self { id, prompt, cached, state, detokenizer, stops_ignored_for, buffer }
    }

    /// Ends the answer just before the first occurrence of any of `stops`, even one that spans
    /// several tokens. Empty strings are ignored. A stop string that spells a special token also
    /// matches that token.
    pub fn stop_at(mut self, stops: impl IntoIterator<Item = impl Into<String>>) -> Self {
        stops.into_iter().for_each(|stop| self.buffer.stop_at(stop.into()));
        self
    }

    /// Ignores any stop string that ends within the next `tokens` tokens, to give the answer a
    /// minimum length. Stop tokens still end the answer: to prevent that, ban them with a sampling
    /// hook.
    pub fn ignore_stops_for(mut self, tokens: Tokens) -> Self {
        self.stops_ignored_for = tokens;
        self
    }

    /// The id that identifies this request in tracing spans and scheduler events.
    pub fn id(&self) -> RequestId {
        self.id
    }

    /// The prompt's length in tokens, including the positions that pictures take.
    pub fn prompt_tokens(&self) -> Tokens {
        self.prompt
    }

    /// How many of the prompt's tokens the prefix cache supplied. Zero until the first delta.
    pub fn cached_tokens(&self) -> Tokens {
        self.cached
    }

    /// How much of the prompt has been read (prefilled). `None` once the first delta has come.
    pub fn progress(&self) -> Option<Progress> {
        match &self.state {
            State::Reading(read) => Some(read.progress()),
            _ => None,
        }
    }

    /// Why the answer ended. `None` while it is running, and if it failed.
    pub fn finish(&self) -> Option<Finish> {
        match self.state {
            State::Finished(_) if self.buffer.is_stopped() => Some(Finish::Stop),
            State::Finished(finish) => finish,
            _ => None,
        }
    }

    /// Waits for the rest of the answer, and returns its text.
    pub async fn text(&mut self) -> Result<String, Error> {
        let mut text = String::new();
        while let Some(delta) = self.next().await {
            text += &delta?.text;
        }
        Ok(text)
    }

    fn detokenize(&mut self, token: Token) -> Delta {
        self.buffer.ignore_stops(self.stops_ignored_for > Tokens::ZERO);
        self.stops_ignored_for -= Tokens(1);
        let Detokenizer { tokenizer, stop_tokens, separator } = &mut self.detokenizer;
        let text = match tokenizer.special_name(token.id) {
            Some(spelling) => self.buffer.push_special(&spelling),
            None if stop_tokens.contains(&token.id) => String::new(),
            None => self.buffer.push(separator.skip(tokenizer.bytes(token.id))),
        };
        if self.buffer.is_stopped()
            && let State::Decoding(mut decode) =
                mem::replace(&mut self.state, State::Finished(None))
        {
            decode.stop();
        }
        Delta { text, token: Some(token) }
    }
}

impl Stream for Answer {
    type Item = Result<Delta, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        loop {
            this.state = match &mut this.state {
                State::Reading(read) => match ready!(read.poll_unpin(cx)) {
                    Ok(decode) => {
                        this.cached = decode.cached();
                        State::Decoding(decode)
                    }
                    Err(error) => State::Failed(Some(error)),
                },
                State::Decoding(decode) => match ready!(decode.poll_next_unpin(cx)) {
                    Some(Ok(token)) => return Poll::Ready(Some(Ok(this.detokenize(token)))),
                    Some(Err(error)) => State::Failed(Some(error)),
                    None => State::Finished(decode.finish()),
                },
                State::Finished(_) | State::Failed(_) => break,
            };
        }
        let text = this.buffer.finish();
        Poll::Ready(match &mut this.state {
            _ if !text.is_empty() => Some(Ok(Delta { text, token: None })),
            State::Failed(error) => error.take().map(Err),
            _ => None,
        })
    }
}
