//! An engine that takes text and answers in text.

use std::sync::Arc;

use futures::FutureExt;
use laneway_core::{Request, Sampling, TokenId};
use laneway_engine::{Arrival, Engine, Error, Place};

use crate::answer::Wording;
use crate::prompt::{Maker, Run};
use crate::{Answer, Message, TextError, Tokenizer};

/// An [`Engine`] with its model's [`Tokenizer`]. Clones share both.
///
/// Asking takes two calls. [`chat`](Self::chat), [`complete`](Self::complete) or
/// [`ids`](Self::ids) makes a [`Request`], on which you set whatever else you need, and
/// [`submit`](Self::submit) starts it. Only the first computes, for a time that grows with the
/// prompt. [`chat_async`](Self::chat_async) and [`complete_async`](Self::complete_async) do that
/// off your executor's threads.
///
/// ```
/// use futures::StreamExt;
/// use laneway_core::Tokens;
/// use laneway_text::{Message, TextEngine};
///
/// async fn greet(engine: &TextEngine) -> Result<(), Box<dyn std::error::Error>> {
///     let request = engine.chat_async([Message::user("Hello!")]).await?;
///     let mut answer = engine.submit(request.max_tokens(Tokens(64)))?.stop_at(["\n\n"]);
///     while let Some(delta) = answer.next().await {
///         print!("{}", delta?.text);
///     }
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct TextEngine {
    engine: Engine,
    tokenizer: Tokenizer,
    stop_tokens: Arc<[TokenId]>,
    sampling: Option<Sampling>,
}

impl TextEngine {
    /// Joins an engine to its model's tokenizer. Answers end at the tokenizer's end token.
    pub fn new(engine: Engine, tokenizer: Tokenizer) -> Self {
        let stop_tokens = tokenizer.end_token().into_iter().collect();
        Self { engine, tokenizer, stop_tokens, sampling: None }
    }

    /// Ends answers at these tokens too.
    #[must_use]
    pub fn with_stop_tokens(mut self, tokens: &[TokenId]) -> Self {
        let new = tokens.iter().filter(|token| !self.stop_tokens.contains(token));
        self.stop_tokens = self.stop_tokens.iter().chain(new).copied().collect();
        self
    }

    /// Sets the sampling that its requests start with. With `None` they are greedy.
    #[must_use]
    pub fn with_sampling(self, sampling: impl Into<Option<Sampling>>) -> Self {
        Self { sampling: sampling.into(), ..self }
    }

    /// Sets whether its prompts get the tokenizer's start token and the like. Call it on a clone to
    /// set this for one prompt. See [`Tokenizer::add_special_tokens`].
    #[must_use]
    pub fn add_special_tokens(self, add: bool) -> Self {
        Self { tokenizer: self.tokenizer.add_special_tokens(add), ..self }
    }

    /// The sampling that its requests start with, which is the model's own if it recommends any.
    pub fn sampling(&self) -> Option<&Sampling> {
        self.sampling.as_ref()
    }

    /// A request for the assistant's next turn. See [`Tokenizer::encode_chat`].
    ///
    /// The work is charged to the engine's [memory for requests], and fails at once if that has no
    /// room. Decoded pictures stay charged until the request and all its clones are gone.
    ///
    /// [memory for requests]: laneway_engine::Builder::request_memory
    pub fn chat(&self, messages: &[Message]) -> Result<Request, TextError> {
        at_once(self.make_chat(&self.engine.arrive(), Run::Here, messages.to_vec()))
    }

    /// A request to continue `text`, with no chat template. See [`Tokenizer::encode`].
    pub fn complete(&self, text: &str) -> Result<Request, TextError> {
        at_once(self.make_completion(&self.engine.arrive(), Run::Here, text.to_owned()))
    }

    /// Is [`chat`](Self::chat), but waits for memory, and works on another thread. It needs no
    /// particular executor. Dropping it stops the work. The time that it takes is noted in the
    /// request's `waited`, and so counts against its timeout.
    pub async fn chat_async(
        &self,
        messages: impl Into<Vec<Message>>,
    ) -> Result<Request, TextError> {
        let arrival = self.engine.arrive();
        self.chat_for(&arrival, messages).await.map(|request| made_late(request, &arrival))
    }

    /// Is [`complete`](Self::complete), likewise.
    pub async fn complete_async(&self, text: impl Into<String>) -> Result<Request, TextError> {
        let arrival = self.engine.arrive();
        self.complete_for(&arrival, text).await.map(|request| made_late(request, &arrival))
    }

    /// Is [`chat_async`](Self::chat_async), by the priority and within the timeout of `arrival`.
    /// Start the request with [`submit_for`](Self::submit_for).
    pub async fn chat_for(
        &self,
        arrival: &Arrival,
        messages: impl Into<Vec<Message>>,
    ) -> Result<Request, TextError> {
        self.make_chat(arrival, Run::OnThreads, messages.into()).await
    }

    /// Is [`complete_async`](Self::complete_async), likewise.
    pub async fn complete_for(
        &self,
        arrival: &Arrival,
        text: impl Into<String>,
    ) -> Result<Request, TextError> {
        self.make_completion(arrival, Run::OnThreads, text.into()).await
    }

    async fn make_chat(
        &self,
        arrival: &Arrival,
        run: Run,
        messages: Vec<Message>,
    ) -> Result<Request, TextError> {
        let mut request = self.maker(arrival, run).chat(messages, Tokenizer::encode_with).await?;
        request.is_chat = true;
        Ok(self.with_defaults(request))
    }

    async fn make_completion(
        &self,
        arrival: &Arrival,
        run: Run,
        text: String,
    ) -> Result<Request, TextError> {
        Ok(self.with_defaults(self.maker(arrival, run).text(text, Tokenizer::encode).await?))
    }

    fn maker<'a>(&'a self, arrival: &'a Arrival, run: Run) -> Maker<'a> {
        Maker { tokenizer: &self.tokenizer, capabilities: self.engine.capabilities(), arrival, run }
    }

    /// A request to continue these token ids until one of the model's stop tokens.
    pub fn ids(&self, prompt: impl Into<Vec<TokenId>>) -> Request {
        self.with_defaults(Request::new(prompt))
    }

    fn with_defaults(&self, request: Request) -> Request {
        request.stop_tokens(&*self.stop_tokens).sampling(self.sampling.clone().unwrap_or_default())
    }

    /// Starts `request`, or says at once why it is refused.
    pub fn submit(&self, request: Request) -> Result<Answer, Error> {
        let wording = Wording::of(&request, &self.tokenizer);
        Ok(Answer::new(self.engine.submit(request)?, wording))
    }

    /// Starts `request` when the queue has room. See [`Engine::submit_waiting`].
    pub async fn submit_waiting(&self, request: Request) -> Result<Answer, Error> {
        let wording = Wording::of(&request, &self.tokenizer);
        let read = self.engine.submit_waiting(request).await?;
        Ok(Answer::new(read, wording))
    }

    /// Starts `request` in a place that [`Engine::room`] has given.
    pub fn submit_in(&self, place: Place, request: Request) -> Result<Answer, Error> {
        let wording = Wording::of(&request, &self.tokenizer);
        Ok(Answer::new(place.submit(request)?, wording))
    }

    /// Starts the request that `arrival` stood for. See [`Arrival::submit`].
    pub fn submit_for(&self, arrival: &mut Arrival, request: Request) -> Result<Answer, Error> {
        let wording = Wording::of(&request, &self.tokenizer);
        Ok(Answer::new(arrival.submit(request)?, wording))
    }

    /// The engine underneath, which speaks token ids, holds the policy and can be shut down.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The model's tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }
}

fn at_once<T>(work: impl Future<Output = T>) -> T {
    work.now_or_never().expect("work on the calling thread never waits")
}

fn made_late(mut request: Request, arrival: &Arrival) -> Request {
    request.waited = arrival.waited();
    request
}
