//! Merges the choices of one HTTP request, each an engine request, into one stream. Dropping the
//! stream cancels them all.

use std::iter::repeat_n;

use futures::stream::{self, BoxStream, SelectAll};
use futures::{Stream, StreamExt, TryStreamExt};
use laneway_core::{Capabilities, Finish, Refusal, Request, Token, TokenId, Tokens};
use laneway_engine::{Arrival, Error};
use laneway_text::{Answer, TextEngine};

use crate::ApiError;
use crate::parse::Batch;

/// One token of one choice, with its text.
pub(crate) struct ChoiceDelta {
    pub index: usize,
    pub text: String,
    pub token: Option<Token>,
    pub finish: Option<Finish>,
    /// The index of the prompt that this choice answers. A completion request may have several.
    pub prompt: usize,
    /// How many of that prompt's tokens the prefix cache supplied for this choice.
    pub cached: Tokens,
}

pub(crate) struct Choices {
    pub count: usize,
    /// The prompts' total length. Each prompt counts once, however many choices it has.
    pub prompt_tokens: u64,
    pub deltas: SelectAll<BoxStream<'static, Result<ChoiceDelta, Error>>>,
}

impl Choices {
    /// Reserves places in the engine's queue for all `count` choices, or fails and reserves none.
    pub fn reserve(
        engine: &TextEngine,
        arrival: &mut Arrival,
        count: usize,
    ) -> Result<(), ApiError> {
        arrival.reserve(count).map_err(|error| refusal(engine, count, error))
    }

    /// Submits every choice of `batch`, using the places and memory that `arrival` has reserved.
    pub fn start(
        engine: &TextEngine,
        batch: Batch,
        arrival: &mut Arrival,
    ) -> Result<Self, ApiError> {
        let count = batch.requests.len() * batch.choices as usize;
        let mut this = Self { count, prompt_tokens: 0, deltas: SelectAll::new() };
        let choices = |request| repeat_n(request, batch.choices as usize).zip(0..);
        for (mut request, nth) in batch.requests.into_iter().flat_map(choices) {
            request.sampling.seed = request.sampling.seed.map(|seed| seed.wrapping_add(nth));
            let index = this.deltas.len();
            let prompt = index / batch.choices as usize;
            if nth == 0 {
                this.prompt_tokens += u64::from(request.prompt_len().0);
            }
            let end = LastToken::of(&request, engine.engine().capabilities());
            let answer = batch.stops.apply(engine.submit_for(arrival, request)?);
            this.deltas.push(Choice { index, answer, end, prompt }.deltas().boxed());
        }
        Ok(this)
    }
}

/// Converts a failed reservation to an HTTP error. A request with more choices than even an idle
/// engine can hold gets a 400 and not a 429, because retrying it can never succeed.
fn refusal(engine: &TextEngine, choices: usize, error: Error) -> ApiError {
    if let Error::Refused(Refusal::QueueFull { limit }) = error
        && let capacity = limit.saturating_add(engine.engine().capabilities().slots as usize)
        && choices > capacity
    {
        let fault = format!("makes {choices} choices, but the slots and the queue hold {capacity}");
        return ApiError::field("n", fault);
    }
    error.into()
}

/// Recognises an answer's last token when it arrives, so that `finish_reason` can be sent with that
/// token and not in a separate event.
struct LastToken {
    stop_tokens: Vec<TokenId>,
    left: Option<Tokens>,
}

impl LastToken {
    fn of(request: &Request, capabilities: &Capabilities) -> Self {
        Self { stop_tokens: request.stop_tokens.clone(), left: capabilities.fit(request).ok() }
    }

    fn is_reached_by(&mut self, token: &Token) -> bool {
        self.left = self.left.map(|left| left - Tokens(1));
        self.left == Some(Tokens::ZERO) || self.stop_tokens.contains(&token.id)
    }
}

struct Choice {
    index: usize,
    answer: Answer,
    end: LastToken,
    prompt: usize,
}

impl Choice {
    fn deltas(self) -> impl Stream<Item = Result<ChoiceDelta, Error>> {
        stream::try_unfold(Some(self), async |choice| {
            let Some(mut choice) = choice else { return Ok(None) };
            let delta = choice.next().await?;
            let rest = delta.finish.is_none().then_some(choice);
            Ok(Some((delta, rest)))
        })
    }

    async fn next(&mut self) -> Result<ChoiceDelta, Error> {
        let delta = self.answer.try_next().await?;
        let (mut text, token) = delta.map(|delta| (delta.text, delta.token)).unwrap_or_default();
        if token.as_ref().is_some_and(|token| self.end.is_reached_by(token)) {
            text += &self.answer.text().await?;
        }
        let (prompt, cached) = (self.prompt, self.answer.cached_tokens());
        Ok(ChoiceDelta {
            index: self.index,
            text,
            token,
            finish: self.answer.finish(),
            prompt,
            cached,
        })
    }
}
