//! The answers to one HTTP request, merged into one stream. Dropping it cancels them all.

use std::iter::repeat_n;

use futures::stream::{self, BoxStream, SelectAll};
use futures::{Stream, StreamExt, TryStreamExt};
use laneway_core::{Capabilities, Finish, Refusal, Request, Token, TokenId, Tokens};
use laneway_engine::{Arrival, Error};
use laneway_text::{Answer, TextEngine};

use crate::ApiError;
use crate::order::Batch;

/// One token of one choice.
pub(crate) struct Piece {
    pub index: usize,
    pub text: String,
    pub token: Option<Token>,
    pub finish: Option<Finish>,
    /// Which of the request's prompts it answers.
    pub prompt: usize,
    /// What the prefix cache supplied of that prompt, for this choice.
    pub cached: Tokens,
}

pub(crate) struct Choices {
    pub count: usize,
    /// Each prompt counts once, however many choices it has.
    pub prompt_tokens: u64,
    pub pieces: SelectAll<BoxStream<'static, Result<Piece, Error>>>,
}

impl Choices {
    /// Takes a place in the queue for each of `count` choices, or none.
    pub fn reserve(
        engine: &TextEngine,
        arrival: &mut Arrival,
        count: usize,
    ) -> Result<(), ApiError> {
        arrival.reserve(count).map_err(|error| refusal(engine, count, error))
    }

    /// Starts `batch` in the places and the memory that `arrival` has reserved for it.
    pub fn start(
        engine: &TextEngine,
        batch: Batch,
        arrival: &mut Arrival,
    ) -> Result<Self, ApiError> {
        let count = batch.requests.len() * batch.choices as usize;
        let mut this = Self { count, prompt_tokens: 0, pieces: SelectAll::new() };
        let choices = |request| repeat_n(request, batch.choices as usize).zip(0..);
        for (mut request, nth) in batch.requests.into_iter().flat_map(choices) {
            request.sampling.seed = request.sampling.seed.map(|seed| seed.wrapping_add(nth));
            let index = this.pieces.len();
            let prompt = index / batch.choices as usize;
            if nth == 0 {
                this.prompt_tokens += u64::from(request.prompt_len().0);
            }
            let end = End::of(&request, engine.engine().capabilities());
            let answer = batch.stops.apply(engine.submit_for(arrival, request)?);
            this.pieces.push(Choice { index, answer, end, prompt }.pieces().boxed());
        }
        Ok(this)
    }
}

/// Trying again is no use to a request with more choices than an idle engine has room for.
fn refusal(engine: &TextEngine, choices: usize, error: Error) -> ApiError {
    if let Error::Refused(Refusal::QueueFull { limit }) = error
        && let room = limit.saturating_add(engine.engine().capabilities().slots as usize)
        && choices > room
    {
        let fault = format!("makes {choices} choices, but the slots and the queue hold {room}");
        return ApiError::field("n", fault);
    }
    error.into()
}

/// Tells an answer's last token, so that the reason for the finish needs no event of its own.
struct End {
    stop_tokens: Vec<TokenId>,
    left: Option<Tokens>,
}

impl End {
    fn of(request: &Request, capabilities: &Capabilities) -> Self {
        Self { stop_tokens: request.stop_tokens.clone(), left: capabilities.fit(request).ok() }
    }

    fn comes_with(&mut self, token: &Token) -> bool {
        self.left = self.left.map(|left| left - Tokens(1));
        self.left == Some(Tokens::ZERO) || self.stop_tokens.contains(&token.id)
    }
}

struct Choice {
    index: usize,
    answer: Answer,
    end: End,
    prompt: usize,
}

impl Choice {
    fn pieces(self) -> impl Stream<Item = Result<Piece, Error>> {
        stream::try_unfold(Some(self), async |choice| {
            let Some(mut choice) = choice else { return Ok(None) };
            let piece = choice.next().await?;
            let rest = piece.finish.is_none().then_some(choice);
            Ok(Some((piece, rest)))
        })
    }

    async fn next(&mut self) -> Result<Piece, Error> {
        let delta = self.answer.try_next().await?;
        let (mut text, token) = delta.map(|delta| (delta.text, delta.token)).unwrap_or_default();
        if token.as_ref().is_some_and(|token| self.end.comes_with(token)) {
            text += &self.answer.text().await?;
        }
        let (prompt, cached) = (self.prompt, self.answer.cached_tokens());
        Ok(Piece { index: self.index, text, token, finish: self.answer.finish(), prompt, cached })
    }
}
