//! Merges the choices of one HTTP request into one async stream. A choice is one of the `n` answers
//! to a prompt, and runs as its own engine request. Dropping the stream cancels them all.

use std::iter::repeat_n;

use futures::stream::{self, BoxStream, SelectAll};
use futures::{Stream, StreamExt, TryStreamExt};
use laneway_core::{Finish, Refusal, Token, TokenId, Tokens};
use laneway_engine::{Arrival, Error};
use laneway_text::{Answer, CallDelta, Delta, TextEngine, Tokenizer};

use crate::ApiError;
use crate::parse::Batch;

/// The most of a prompt's scores in one delta, so that no event of a stream is large.
const SCORES_PER_DELTA: usize = 64;

/// One token of one choice, with what it adds to the reply, or else some of its prompt's scores.
#[derive(Default)]
pub(crate) struct ChoiceDelta {
    pub index: usize,
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<CallDelta>,
    pub token: Option<Token>,
    /// The next tokens of a prompt that is scored. These deltas come before all others. The prompt's
    /// first token is among them, though its log-probability means nothing.
    pub scores: Vec<Token>,
    /// Why the choice ended, in its last delta.
    pub stop: Option<Stop>,
    /// The index of the prompt that this choice answers. A completion request may have several.
    pub prompt: usize,
    /// How many of that prompt's tokens the prefix cache supplied for this choice.
    pub cached: Tokens,
    /// How many more of the choice's tokens now count as reasoning.
    pub reasoning_tokens: Tokens,
}

impl ChoiceDelta {
    fn push(&mut self, delta: Delta) {
        self.text += &delta.text;
        self.reasoning += &delta.reasoning;
        self.calls.extend(delta.calls);
        self.token = self.token.take().or(delta.token);
    }
}

/// Why a choice ended, in as much detail as any protocol reports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// The model ended its turn and called no tool, or a stop token cut its turn short.
    EndOfTurn,
    /// The answer came to this stop string.
    String(String),
    /// The model ended its turn, and waits for the results of its calls.
    ToolCalls,
    /// The answer reached `max_tokens`, or filled the context or the KV pool.
    Length,
}

impl Stop {
    /// `is_text` says that the last token is ordinary text. If that ended the answer, it is one of the
    /// caller's stop tokens, and may be in the middle of a call.
    fn of(answer: &Answer, is_text: bool) -> Option<Self> {
        Some(match (answer.finish()?, answer.stop_string()) {
            (Finish::Length, _) => Self::Length,
            (_, Some(string)) => Self::String(string.to_owned()),
            _ if answer.calls() > 0 && !is_text => Self::ToolCalls,
            _ => Self::EndOfTurn,
        })
    }

    /// The name that Chat Completions and the log have for it.
    pub fn finish_reason(&self) -> &'static str {
        match self {
            Self::EndOfTurn | Self::String(_) => "stop",
            Self::ToolCalls => "tool_calls",
            Self::Length => "length",
        }
    }
}

pub(crate) struct Choices {
    /// The prompts' total length. Each prompt counts once, however many choices it has.
    pub prompt_tokens: u64,
    pub deltas: SelectAll<BoxStream<'static, Result<ChoiceDelta, Error>>>,
}

impl Choices {
    /// Submits every choice of `batch`, using the places and memory that `arrival` has reserved.
    pub fn start(
        engine: &TextEngine,
        batch: Batch,
        arrival: &mut Arrival,
    ) -> Result<Self, ApiError> {
        let mut this = Self { prompt_tokens: 0, deltas: SelectAll::new() };
        let choices = |request| repeat_n(request, batch.choices as usize).zip(0..);
        for (mut request, nth) in batch.requests.into_iter().flat_map(choices) {
            request.sampling.seed = request.sampling.seed.map(|seed| seed.wrapping_add(nth));
            let index = this.deltas.len();
            let prompt = index / batch.choices as usize;
            if nth == 0 {
                this.prompt_tokens += u64::from(request.prompt_len().0);
            }
            let left = engine.engine().capabilities().fit(&request).ok();
            let stop_tokens = request.stop_tokens.clone();
            let is_scored = request.scoring.is_some_and(|scoring| scoring.from == Tokens::ZERO);
            let first_scored = request.prompt.first().copied().filter(|_| is_scored);
            let answer = batch.stops.apply(engine.submit_for(arrival, request)?);
            let tokenizer = engine.tokenizer().clone();
            let choice = Choice {
                index,
                answer,
                tokenizer,
                stop_tokens,
                left,
                prompt,
                first_scored,
                waiting: None,
            };
            this.deltas.push(choice.deltas().boxed());
        }
        Ok(this)
    }
}

/// Reserves places in the engine's queue for all `choices`, or fails and reserves none.
///
/// A request with more choices than even an idle engine can hold gets a 400 and not a 429, because
/// retrying it can never succeed.
pub(crate) fn reserve(
    engine: &TextEngine,
    arrival: &mut Arrival,
    choices: usize,
) -> Result<(), ApiError> {
    let reserved = arrival.reserve(choices);
    if let Err(Error::Refused(Refusal::QueueFull { limit })) = reserved
        && let capacity = limit.saturating_add(engine.engine().capabilities().slots as usize)
        && choices > capacity
    {
        let fault = format!("makes {choices} choices, but the slots and the queue hold {capacity}");
        return Err(ApiError::field("n", fault));
    }
    Ok(reserved?)
}

struct Choice {
    index: usize,
    answer: Answer,
    tokenizer: Tokenizer,
    stop_tokens: Vec<TokenId>,
    /// How many more tokens the answer may have.
    left: Option<Tokens>,
    prompt: usize,
    /// The first token of a prompt that is scored, until it has been sent.
    first_scored: Option<TokenId>,
    /// While the prompt's scores are being sent: how many have been, and the answer's first delta.
    waiting: Option<(usize, ChoiceDelta)>,
}

impl Choice {
    fn deltas(self) -> impl Stream<Item = Result<ChoiceDelta, Error>> {
        stream::try_unfold(Some(self), async |choice| {
            let Some(mut choice) = choice else { return Ok(None) };
            let delta = choice.next().await?;
            let rest = delta.stop.is_none().then_some(choice);
            Ok(Some((delta, rest)))
        })
    }

    async fn next(&mut self) -> Result<ChoiceDelta, Error> {
        // The scores are there once the answer's first delta is, which then has to wait for them.
        let (sent, delta) = match self.waiting.take() {
            Some(waiting) => waiting,
            None if self.first_scored.is_some() => (0, self.next_of_answer().await?),
            None => return self.next_of_answer().await,
        };
        let first = self.first_scored.take().map(|id| Token::new(id, 0.0));
        let more = self.answer.prompt_logprobs().iter().skip(sent).take(SCORES_PER_DELTA);
        let sent = sent + more.len();
        let scores: Vec<_> = first.into_iter().chain(more.cloned()).collect();
        if scores.is_empty() {
            return Ok(delta);
        }
        let ChoiceDelta { index, prompt, cached, .. } = delta;
        self.waiting = Some((sent, delta));
        Ok(ChoiceDelta { index, prompt, cached, scores, ..Default::default() })
    }

    async fn next_of_answer(&mut self) -> Result<ChoiceDelta, Error> {
        let mut next = ChoiceDelta { index: self.index, prompt: self.prompt, ..Default::default() };
        let reasoned = self.answer.reasoning_tokens();
        let mut is_ending = false;
        // What the answer still holds back after its last token goes into that token's delta.
        while let Some(delta) = self.answer.try_next().await? {
            is_ending |= delta.token.as_ref().is_some_and(|token| self.is_last(token));
            is_ending |= self.answer.finish().is_some();
            next.push(delta);
            if !is_ending {
                break;
            }
        }
        next.reasoning_tokens = self.answer.reasoning_tokens() - reasoned;
        let is_text = next.token.as_ref().is_some_and(|it| !self.tokenizer.bytes(it.id).is_empty());
        (next.stop, next.cached) = (Stop::of(&self.answer, is_text), self.answer.cached_tokens());
        Ok(next)
    }

    /// Subtracts `token` from the tokens left, and returns whether it is the answer's last.
    /// `finish_reason` can then be sent with that token and not in a separate event.
    fn is_last(&mut self, token: &Token) -> bool {
        self.left = self.left.map(|left| left - Tokens(1));
        self.left == Some(Tokens::ZERO) || self.stop_tokens.contains(&token.id)
    }
}
