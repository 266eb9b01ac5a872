//! An engine that takes text and answers in text.

use std::sync::Arc;

use futures::FutureExt;
use laneway_core::{Request, Sampling, TokenId};
use laneway_engine::{Arrival, Engine, Error, Place};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::detokenizer::Detokenizer;
use crate::prompt::{PromptBuilder, Run};
use crate::{Answer, Chat, Grammar, Message, TextError, Tokenizer, ToolChoice};

/// An [`Engine`] with its model's [`Tokenizer`]. Clones share both.
///
/// [`reply`](Self::reply) and [`ask`](Self::ask) answer a chat in one call. To stream the answer or to
/// set options, a request takes two calls. [`chat`](Self::chat), [`complete`](Self::complete) or
/// [`ids`](Self::ids) builds a [`Request`], on which you can set further options, and
/// [`submit`](Self::submit) starts it. The first call tokenises on the calling thread, for a time
/// that grows with the prompt. [`chat_async`](Self::chat_async) and
/// [`complete_async`](Self::complete_async) tokenise on other threads, so they don't block your
/// executor.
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
    /// Pairs an engine with its model's tokenizer. Answers stop at the tokenizer's end token, and
    /// pictures are scaled down to what the engine's encoder has room for.
    pub fn new(engine: Engine, mut tokenizer: Tokenizer) -> Self {
        if let Some(encoder) = &engine.capabilities().encoder {
            tokenizer = tokenizer.with_largest_tile(encoder.rows);
        }
        let stop_tokens = tokenizer.end_token().into_iter().collect();
        Self { engine, tokenizer, stop_tokens, sampling: None }
    }

    /// Adds tokens at which answers stop, besides the tokenizer's end token.
    #[must_use]
    pub fn with_stop_tokens(mut self, tokens: &[TokenId]) -> Self {
        let new = tokens.iter().filter(|token| !self.stop_tokens.contains(token));
        self.stop_tokens = self.stop_tokens.iter().chain(new).copied().collect();
        self
    }

    /// Sets the default sampling of the requests that this engine builds. `None` means greedy.
    #[must_use]
    pub fn with_sampling(self, sampling: impl Into<Option<Sampling>>) -> Self {
        Self { sampling: sampling.into(), ..self }
    }

    /// Sets whether prompts get the tokenizer's special tokens, such as the start token. To set
    /// this for one prompt only, call it on a clone. See [`Tokenizer::add_special_tokens`].
    #[must_use]
    pub fn add_special_tokens(self, add: bool) -> Self {
        Self { tokenizer: self.tokenizer.add_special_tokens(add), ..self }
    }

    /// The default sampling of the requests that this engine builds. For a loaded model it is what
    /// the model's files recommend, if anything.
    pub fn sampling(&self) -> Option<&Sampling> {
        self.sampling.as_ref()
    }

    /// Waits for the assistant's whole reply to `chat`, with its reasoning and tool calls.
    pub async fn reply(&self, chat: impl Into<Chat>) -> Result<Message, TextError> {
        let request = self.chat_async(chat).await?;
        let mut answer = self.submit_waiting(request).await.map_err(TextError::Engine)?;
        answer.message().await.map_err(TextError::Engine)
    }

    /// Waits for a reply to `chat` that is constrained to be a `T`. The reply calls no tool.
    pub async fn ask<T: JsonSchema + DeserializeOwned>(
        &self,
        chat: impl Into<Chat>,
    ) -> Result<T, TextError> {
        let chat = chat.into().tool_choice(ToolChoice::None).output(Grammar::of::<T>());
        let reply = self.reply(chat).await?;
        reply
            .parse()
            .map_err(|why| TextError::Unparsed { text: reply.text(), cause: why.to_string() })
    }

    /// Builds a request for the assistant's next reply to a [`Chat`] or to a list of messages. See
    /// [`Tokenizer::encode_chat`].
    ///
    /// Tokenising and decoding pictures are charged to the engine's [memory for requests], and the
    /// call fails at once if too little is free. Decoded pictures stay charged until the request
    /// and all its clones are dropped.
    ///
    /// [memory for requests]: laneway_engine::Builder::request_memory
    pub fn chat(&self, chat: impl Into<Chat>) -> Result<Request, TextError> {
        at_once(self.builder(&self.engine.arrive(), Run::Here).chat(chat.into()))
    }

    /// Builds a request to continue `text`, with no chat template. See [`Tokenizer::encode`].
    pub fn complete(&self, text: &str) -> Result<Request, TextError> {
        at_once(self.builder(&self.engine.arrive(), Run::Here).text(text.to_owned()))
    }

    /// The async form of [`chat`](Self::chat). It waits for memory instead of failing, and works on
    /// another thread, under any executor. Dropping the future stops the work. The time taken is
    /// recorded in the request's `waited`, and so counts against its timeout.
    pub async fn chat_async(&self, chat: impl Into<Chat>) -> Result<Request, TextError> {
        let arrival = self.engine.arrive();
        self.chat_for(&arrival, chat).await.map(|request| with_time_waited(request, &arrival))
    }

    /// The async form of [`complete`](Self::complete). It waits for memory instead of failing, and
    /// tokenises on another thread, as [`chat_async`](Self::chat_async) does.
    pub async fn complete_async(&self, text: impl Into<String>) -> Result<Request, TextError> {
        let arrival = self.engine.arrive();
        self.complete_for(&arrival, text).await.map(|request| with_time_waited(request, &arrival))
    }

    /// Like [`chat_async`](Self::chat_async), but waits for memory at the priority of `arrival`,
    /// and fails when that arrival's timeout passes. Start the request with
    /// [`submit_for`](Self::submit_for).
    pub async fn chat_for(
        &self,
        arrival: &Arrival,
        chat: impl Into<Chat>,
    ) -> Result<Request, TextError> {
        self.builder(arrival, Run::OnThreads).chat(chat.into()).await
    }

    /// Like [`complete_async`](Self::complete_async), but waits for memory at the priority of
    /// `arrival`, and fails when its timeout passes.
    pub async fn complete_for(
        &self,
        arrival: &Arrival,
        text: impl Into<String>,
    ) -> Result<Request, TextError> {
        self.builder(arrival, Run::OnThreads).text(text.into()).await
    }

    /// The token ids of the prompt that [`chat_for`](Self::chat_for) would build, for counting them.
    /// No picture is decoded and no grammar is compiled, and the prompt may be up to four times too
    /// long for the context.
    pub async fn count_for(
        &self,
        arrival: &Arrival,
        chat: impl Into<Chat>,
    ) -> Result<Vec<TokenId>, TextError> {
        let builder = self.builder(arrival, Run::OnThreads);
        builder.ids(chat.into()).await.map_err(|error| builder.with_true_context(error))
    }

    /// Like [`count_for`](Self::count_for), for the prompt that
    /// [`complete_for`](Self::complete_for) would build.
    pub async fn encode_for(
        &self,
        arrival: &Arrival,
        text: impl Into<String>,
    ) -> Result<Vec<TokenId>, TextError> {
        let builder = self.builder(arrival, Run::OnThreads);
        let ids = builder.text_ids(text.into(), builder.most_counted()).await;
        ids.map_err(|error| builder.with_true_context(error))
    }

    pub(crate) fn builder<'a>(&'a self, arrival: &'a Arrival, run: Run) -> PromptBuilder<'a> {
        PromptBuilder { engine: self, arrival, run }
    }

    /// Builds a request to continue these token ids, with the default stop tokens and sampling.
    pub fn ids(&self, prompt: impl Into<Vec<TokenId>>) -> Request {
        let sampling = self.sampling.clone().unwrap_or_default();
        Request::new(prompt).stop_tokens(&*self.stop_tokens).sampling(sampling)
    }

    /// Starts `request`, or returns at once the reason why the engine refuses it.
    pub fn submit(&self, request: Request) -> Result<Answer, Error> {
        let detokenizer = Detokenizer::of(&request, &self.tokenizer);
        Ok(Answer::new(self.engine.submit(request)?, detokenizer))
    }

    /// Starts `request` when the queue has room. See [`Engine::submit_waiting`].
    pub async fn submit_waiting(&self, request: Request) -> Result<Answer, Error> {
        let detokenizer = Detokenizer::of(&request, &self.tokenizer);
        let read = self.engine.submit_waiting(request).await?;
        Ok(Answer::new(read, detokenizer))
    }

    /// Starts `request` in a place in the queue that [`Engine::room`] has reserved.
    pub fn submit_in(&self, place: Place, request: Request) -> Result<Answer, Error> {
        let detokenizer = Detokenizer::of(&request, &self.tokenizer);
        Ok(Answer::new(place.submit(request)?, detokenizer))
    }

    /// Starts `request`, using the arrival time and the reservations of `arrival`. See
    /// [`Arrival::submit`].
    pub fn submit_for(&self, arrival: &mut Arrival, request: Request) -> Result<Answer, Error> {
        let detokenizer = Detokenizer::of(&request, &self.tokenizer);
        Ok(Answer::new(arrival.submit(request)?, detokenizer))
    }

    /// The underlying engine, for submitting token ids, changing the policy or shutting down.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The model's tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }
}

pub(crate) fn at_once<T>(work: impl Future<Output = T>) -> T {
    work.now_or_never().expect("work on the calling thread never waits")
}

fn with_time_waited(mut request: Request, arrival: &Arrival) -> Request {
    request.waited = arrival.waited();
    request
}
