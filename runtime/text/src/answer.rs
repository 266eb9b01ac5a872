//! One request's answer, as a stream of text, reasoning and tool calls.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::{FutureExt, Stream, StreamExt};
use laneway_core::{Finish, RequestId, Token, Tokens};
use laneway_engine::{Decode, Error, Progress, Read};

use crate::detokenizer::Detokenizer;
use crate::{CallDelta, Message};

/// What one token adds to an [`Answer`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Delta {
    /// The new text, in whole characters. It is empty if the token is a special token, is only part
    /// of a character, or is held back because it might begin a stop string or a tool call.
    pub text: String,
    /// More of what the model thinks before it answers. It is not part of the text.
    pub reasoning: String,
    /// The beginnings of tool calls, and more of their arguments.
    pub calls: Vec<CallDelta>,
    /// The generated token. `None` only in a final delta that releases what was held back.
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
    /// The stream of an answer that has ended, if it has the prompt's scores. It also holds their
    /// charge against the memory budget.
    scored: Option<Decode>,
    detokenizer: Detokenizer,
    /// How many more tokens must be generated before a stop string can end the answer.
    stops_ignored_for: Tokens,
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
        let (state, stops_ignored_for) = (State::Reading(read), Tokens::ZERO);
        Self { id, prompt, cached, state, scored: None, detokenizer, stops_ignored_for }
    }

    /// Ends the answer just before the first occurrence of any of `stops`, even one that spans
    /// several tokens. Empty strings are ignored. A stop string that spells a special token also
    /// matches that token. Reasoning and tool calls are not searched.
    pub fn stop_at(mut self, stops: impl IntoIterator<Item = impl Into<String>>) -> Self {
        stops.into_iter().for_each(|stop| self.detokenizer.text.stop_at(stop.into()));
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

    /// The prompt's tokens with their log-probabilities, if the request asked to have them
    /// [scored](laneway_core::Request::score_prompt). Empty until the first delta has come, or the
    /// answer has ended without one.
    pub fn prompt_logprobs(&self) -> &[Token] {
        match &self.state {
            State::Decoding(decode) => decode.prompt_logprobs(),
            _ => self.scored.as_ref().map_or(&[], Decode::prompt_logprobs),
        }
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
            State::Finished(_) if self.stop_string().is_some() => Some(Finish::Stop),
            State::Finished(finish) => finish,
            _ => None,
        }
    }

    /// The stop string that ended the answer, if one did.
    pub fn stop_string(&self) -> Option<&str> {
        self.detokenizer.text.stop_string()
    }

    /// How many tool calls have begun so far.
    pub fn calls(&self) -> usize {
        self.detokenizer.calls()
    }

    /// How many of the tokens so far were reasoning, with the markers around it.
    pub fn reasoning_tokens(&self) -> Tokens {
        self.detokenizer.reasoning_tokens()
    }

    /// Waits for the rest of the answer, and returns it as the assistant's message, with its
    /// reasoning and tool calls. Push that to the chat for the next turn.
    pub async fn message(&mut self) -> Result<Message, Error> {
        let mut message = Message::assistant("");
        while let Some(delta) = self.next().await {
            message.push(&delta?);
        }
        Ok(message)
    }

    /// Waits for the rest of the answer, and returns its text.
    pub async fn text(&mut self) -> Result<String, Error> {
        Ok(self.message().await?.text())
    }

    fn detokenize(&mut self, token: Token) -> Delta {
        self.detokenizer.text.ignore_stops(self.stops_ignored_for > Tokens::ZERO);
        self.stops_ignored_for -= Tokens(1);
        let delta = self.detokenizer.push(token);
        if self.stop_string().is_some()
            && let State::Decoding(decode) = &mut self.state
        {
            decode.stop();
            self.move_to(State::Finished(None));
        }
        delta
    }

    fn move_to(&mut self, next: State) {
        if let State::Decoding(decode) = mem::replace(&mut self.state, next) {
            self.scored = Some(decode).filter(|decode| !decode.prompt_logprobs().is_empty());
        }
    }
}

impl Stream for Answer {
    type Item = Result<Delta, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        loop {
            let next = match &mut this.state {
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
            this.move_to(next);
        }
        let held = this.detokenizer.finish();
        Poll::Ready(match &mut this.state {
            _ if held != Delta::default() => Some(Ok(held)),
            State::Failed(error) => error.take().map(Err),
            _ => None,
        })
    }
}
