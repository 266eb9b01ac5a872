//! One request's answer, as a stream of text.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use futures::{FutureExt, Stream, StreamExt};
use laneway_core::{Finish, Request, RequestId, Token, TokenId, Tokens};
use laneway_engine::{Decode, Error, Progress, Read};

use crate::Tokenizer;
use crate::transcript::Transcript;
use crate::turn::Opening;

/// The next part of an answer.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Delta {
    /// Whole characters that follow those already sent. It is empty when the token is a special
    /// one, part of a character, or perhaps the start of a stop string.
    pub text: String,
    /// The token that came. Only a last delta, which releases text that was held back, has none.
    pub token: Option<Token>,
}

/// A stream of one [`Delta`] for each token. Dropping it cancels the request.
#[must_use = "dropping an answer cancels its request"]
pub struct Answer {
    id: RequestId,
    prompt: Tokens,
    cached: Tokens,
    state: State,
    wording: Wording,
    /// How many more tokens may come before a stop string counts.
    unstoppable: Tokens,
    transcript: Transcript,
}

/// How one request's tokens become text.
pub(crate) struct Wording {
    tokenizer: Tokenizer,
    stop_tokens: Vec<TokenId>,
    opening: Opening,
}

impl Wording {
    pub fn of(request: &Request, tokenizer: &Tokenizer) -> Self {
        let (stop_tokens, opening) =
            (request.stop_tokens.clone(), tokenizer.opening(request.is_chat));
        Self { tokenizer: tokenizer.clone(), stop_tokens, opening }
    }
}

enum State {
    Reading(Read),
    Decoding(Decode),
    Finished(Option<Finish>),
    /// The error waits here while held-back text goes out ahead of it.
    Failed(Option<Error>),
}

impl Answer {
    pub(crate) fn new(read: Read, wording: Wording) -> Self {
        let (id, prompt, cached) = (read.id(), read.progress().prompt, Tokens::ZERO);
        let (state, unstoppable, transcript) =
            (State::Reading(read), Tokens::ZERO, Transcript::default());
        Self { id, prompt, cached, state, wording, unstoppable, transcript }
    }

    /// Ends the answer just before the first of `stops` that it contains, wherever the tokens are
    /// cut. Empty ones are ignored. One that spells a special token also matches that token.
    pub fn stop_at(mut self, stops: impl IntoIterator<Item = impl Into<String>>) -> Self {
        stops.into_iter().for_each(|stop| self.transcript.stop_at(stop.into()));
        self
    }

    /// Takes a stop string for ordinary text if it ends within the next `tokens` tokens. It has no
    /// effect on the request's stop tokens, which a sampling hook can rule out.
    pub fn ignore_stops_for(mut self, tokens: Tokens) -> Self {
        self.unstoppable = tokens;
        self
    }

    /// The request's name in spans and events.
    pub fn id(&self) -> RequestId {
        self.id
    }

    /// The prompt's length, pictures' rows included.
    pub fn prompt_tokens(&self) -> Tokens {
        self.prompt
    }

    /// How much of the prompt the prefix cache supplied. It is zero until the first delta.
    pub fn cached_tokens(&self) -> Tokens {
        self.cached
    }

    /// How far the prompt is read, until the first delta.
    pub fn progress(&self) -> Option<Progress> {
        match &self.state {
            State::Reading(read) => Some(read.progress()),
            _ => None,
        }
    }

    /// Why the answer is complete, once the stream has ended without an error.
    pub fn finish(&self) -> Option<Finish> {
        match self.state {
            State::Finished(_) if self.transcript.is_stopped() => Some(Finish::Stop),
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

    fn take_in(&mut self, token: Token) -> Delta {
        self.transcript.ignore_stops(self.unstoppable > Tokens::ZERO);
        self.unstoppable -= Tokens(1);
        let Wording { tokenizer, stop_tokens, opening } = &mut self.wording;
        let text = match tokenizer.special_spelling(token.id) {
            Some(spelling) => self.transcript.push_special(&spelling),
            None if stop_tokens.contains(&token.id) => String::new(),
            None => self.transcript.push(opening.skip(tokenizer.bytes(token.id))),
        };
        if self.transcript.is_stopped()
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
                    Some(Ok(token)) => return Poll::Ready(Some(Ok(this.take_in(token)))),
                    Some(Err(error)) => State::Failed(Some(error)),
                    None => State::Finished(decode.finish()),
                },
                State::Finished(_) | State::Failed(_) => break,
            };
        }
        let text = this.transcript.finish();
        Poll::Ready(match &mut this.state {
            _ if !text.is_empty() => Some(Ok(Delta { text, token: None })),
            State::Failed(error) => error.take().map(Err),
            _ => None,
        })
    }
}

impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Answer").field("finish", &self.finish()).finish_non_exhaustive()
    }
}
