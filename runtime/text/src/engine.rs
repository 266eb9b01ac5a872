//! An engine that takes text and answers in text.

use std::sync::Arc;

use laneway_engine::{Engine, Error, Request, TokenId};

use crate::{Answer, Message, TextError, Tokenizer};

/// An [`Engine`] with its model's [`Tokenizer`]. Clones share both.
///
/// Asking takes two calls. [`chat`](Self::chat), [`complete`](Self::complete) or
/// [`ids`](Self::ids) makes a [`Request`], on which you set whatever else you need, and
/// [`submit`](Self::submit) starts it. Only the first computes, so for long prompts it is the one
/// to move off your executor's threads.
///
/// ```
/// use futures::StreamExt;
/// use laneway_engine::Tokens;
/// use laneway_text::{Message, TextEngine};
///
/// async fn greet(engine: &TextEngine) -> Result<(), Box<dyn std::error::Error>> {
///     let request = engine.chat(&[Message::user("Hello!")])?.max_tokens(Tokens(64));
///     let mut answer = engine.submit(request)?.stop_at(["\n\n"]);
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
}

impl TextEngine {
    /// Joins an engine to its model's tokenizer. Answers end at the tokenizer's end token.
    pub fn new(engine: Engine, tokenizer: Tokenizer) -> Self {
        Self { engine, stop_tokens: tokenizer.end_token().into_iter().collect(), tokenizer }
    }

    /// Ends answers at these tokens too.
    #[must_use]
    pub fn with_stop_tokens(mut self, tokens: &[TokenId]) -> Self {
        let new = tokens.iter().filter(|token| !self.stop_tokens.contains(token));
        self.stop_tokens = self.stop_tokens.iter().chain(new).copied().collect();
        self
    }

    /// A request for the assistant's next turn. See [`Tokenizer::encode_chat`].
    pub fn chat(&self, messages: &[Message]) -> Result<Request, TextError> {
        let request = self.tokenizer.chat_request(messages, self.engine.capabilities().context)?;
        Ok(request.stop_tokens(&*self.stop_tokens))
    }

    /// A request to continue `text`, with no chat template. See [`Tokenizer::encode`].
    pub fn complete(&self, text: &str) -> Result<Request, TextError> {
        self.tokenizer.screen(&[text], self.engine.capabilities().context)?;
        Ok(self.ids(self.tokenizer.encode(text)?))
    }

    /// A request to continue these token ids until one of the model's stop tokens.
    pub fn ids(&self, prompt: impl Into<Vec<TokenId>>) -> Request {
        Request::new(prompt).stop_tokens(&*self.stop_tokens)
    }

    /// Starts `request`, or says at once why it is refused.
    pub fn submit(&self, request: Request) -> Result<Answer, Error> {
        let stop_tokens = request.stop_tokens.clone();
        Ok(Answer::new(self.engine.submit(request)?, self.tokenizer.clone(), stop_tokens))
    }

    /// The engine underneath, which speaks token ids and holds the policy.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The model's tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }
}
