//! An engine that takes text and answers in text.

use std::sync::Arc;

use laneway_engine::{Engine, Error, Place, Request, Sampling, TokenId};

use crate::pool::unblock;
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
/// use laneway_engine::Tokens;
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

    /// The sampling that its requests start with, which is the model's own if it recommends any.
    pub fn sampling(&self) -> Option<&Sampling> {
        self.sampling.as_ref()
    }

    /// A request for the assistant's next turn. See [`Tokenizer::encode_chat`].
    pub fn chat(&self, messages: &[Message]) -> Result<Request, TextError> {
        let request = self.tokenizer.chat_request(messages, self.engine.capabilities().context)?;
        Ok(self.with_defaults(request))
    }

    /// A request to continue `text`, with no chat template. See [`Tokenizer::encode`].
    pub fn complete(&self, text: &str) -> Result<Request, TextError> {
        self.tokenizer.screen(&[text], self.engine.capabilities().context)?;
        Ok(self.ids(self.tokenizer.encode(text)?))
    }

    /// Is [`chat`](Self::chat), but tokenises and decodes pictures on another thread. It works on
    /// any executor. Dropping it gives up work that has not begun.
    pub async fn chat_async(
        &self,
        messages: impl Into<Vec<Message>>,
    ) -> Result<Request, TextError> {
        let (engine, messages) = (self.clone(), messages.into());
        unblock(move || engine.chat(&messages)).await
    }

    /// Is [`complete`](Self::complete), on another thread likewise.
    pub async fn complete_async(&self, text: impl Into<String>) -> Result<Request, TextError> {
        let (engine, text) = (self.clone(), text.into());
        unblock(move || engine.complete(&text)).await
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
        let stop_tokens = request.stop_tokens.clone();
        Ok(Answer::new(self.engine.submit(request)?, self.tokenizer.clone(), stop_tokens))
    }

    /// Starts `request` when the queue has room. See [`Engine::submit_waiting`].
    pub async fn submit_waiting(&self, request: Request) -> Result<Answer, Error> {
        let stop_tokens = request.stop_tokens.clone();
        let read = self.engine.submit_waiting(request).await?;
        Ok(Answer::new(read, self.tokenizer.clone(), stop_tokens))
    }

    /// Starts `request` in a place that [`Engine::room`] has given.
    pub fn submit_in(&self, place: Place, request: Request) -> Result<Answer, Error> {
        let stop_tokens = request.stop_tokens.clone();
        Ok(Answer::new(place.submit(request)?, self.tokenizer.clone(), stop_tokens))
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
