//! Builds a request from a chat or a text. The work is done in stages: counting tokens, reading
//! pictures' headers, tokenising and decoding pictures, and compiling the reply's grammar. The memory
//! for each stage is charged to the engine's budget before the stage runs.

use std::sync::Arc;

use laneway_core::{Bytes, Capabilities, Receipt, ReplyFormat, Request, TokenId, Tokens};
use laneway_engine::{Arrival, Charge};
use laneway_pictures::{Cancel, PictureFile};

use crate::estimate::{self, TextSize};
use crate::grammar::{Matcher, schema_size};
use crate::pictures::Pictures;
use crate::pool::catching_panics;
use crate::reply::Reply;
use crate::{Chat, Grammar, Message, Pool, TextEngine, TextError, Tokenizer};

/// If tokenising a text could take more memory than this at worst, its tokens are counted first, so
/// that a tighter bound can be charged.
const MOST_UNCOUNTED: Bytes = Bytes(512 << 20);

/// Where the stages of building a prompt run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Run {
    /// On the calling thread. Nothing waits, so the future is ready at its first poll.
    Here,
    /// On a [`Pool`]'s threads, after waiting for the budget to have enough memory.
    OnThreads,
}

/// Builds the prompts of one arriving request.
pub(crate) struct PromptBuilder<'a> {
    pub engine: &'a TextEngine,
    pub arrival: &'a Arrival,
    pub run: Run,
}

impl PromptBuilder<'_> {
    fn capabilities(&self) -> &Capabilities {
        self.engine.engine().capabilities()
    }

    /// Builds a request to continue `text`.
    pub async fn text(&self, text: String) -> Result<Request, TextError> {
        Ok(self.engine.ids(self.text_ids(text, self.capabilities().context).await?))
    }

    /// The most tokens in a prompt that is only counted. A caller may want to know how much too long
    /// it is.
    pub fn most_counted(&self) -> Tokens {
        Tokens(self.capabilities().context.0.saturating_mul(4))
    }

    /// Has an error that names [`most_counted`](Self::most_counted) name the model's context.
    pub fn with_true_context(&self, mut error: TextError) -> TextError {
        if let TextError::PastContext { context, .. }
        | TextError::PicturesPastContext { context, .. } = &mut error
        {
            *context = self.capabilities().context;
        }
        error
    }

    /// The token ids of `text`. It may be refused without being tokenised if it has over `most`.
    pub async fn text_ids(&self, text: String, most: Tokens) -> Result<Vec<TokenId>, TextError> {
        let chat = Arc::new(Chat::new([Message::user(text)]));
        let (size, tokens) = self.measure(&chat, most).await?;
        let pool = Pool::for_text(size.bytes);
        let encode = move |tokenizer: &Tokenizer, _: &Cancel| {
            tokenizer.encode(chat.texts().next().unwrap_or_default())
        };
        Ok(self.stage(pool, size.memory(tokens), false, encode).await?.0)
    }

    /// Builds a request for the assistant's next reply. Pictures are decoded after every cheaper
    /// check of the prompt has passed.
    pub async fn chat(&self, chat: Chat) -> Result<Request, TextError> {
        let (chat, context) = (Arc::new(chat), self.capabilities().context);
        let (pictures, pool, memory) = self.plan(&chat, context).await?;
        let (tiles, has_pictures) =
            (pictures.tile_memory(self.capabilities()), !pictures.is_empty());
        let memory = memory.max(pictures.work_memory()) + tiles;
        let pool = if has_pictures { Pool::Pictures } else { pool };
        let shared = chat.clone();
        let make = move |tokenizer: &Tokenizer, cancel: &Cancel| {
            let (ids, reply) = tokenizer.encode_with(&shared, &pictures)?;
            pictures.check_context(Tokens::of(ids.len()), context)?;
            Ok((pictures.decode_tiles(tokenizer, &ids, cancel)?, ids, reply))
        };
        let ((pictures, ids, reply), mut charge) =
            self.stage(pool, memory, has_pictures, make).await?;
        let mut request = self.engine.ids(ids);
        (request.pictures, request.max_tokens) = (pictures, chat.max_tokens);
        // The tiles' memory stays charged until the last clone of the request drops them.
        charge.shrink_to(tiles);
        let receipt = Receipt::new(charge);
        request.pictures.iter_mut().for_each(|picture| picture.receipt = receipt.clone());
        self.constrain_reply(request, chat, reply).await
    }

    /// The token ids of a chat's prompt, which may be several times too long for the context.
    pub async fn ids(&self, chat: Chat) -> Result<Vec<TokenId>, TextError> {
        let (chat, most) = (Arc::new(chat), self.most_counted());
        let (pictures, pool, memory) = self.plan(&chat, most).await?;
        let encode =
            move |tokenizer: &Tokenizer, _: &Cancel| tokenizer.encode_with(&chat, &pictures);
        Ok(self.stage(pool, memory, false, encode).await?.0.0)
    }

    /// Checks a chat against `context` without tokenising it. Returns its pictures, and the pool and
    /// the memory that tokenising it needs.
    async fn plan(
        &self,
        chat: &Arc<Chat>,
        context: Tokens,
    ) -> Result<(Pictures, Pool, Bytes), TextError> {
        chat.check()?;
        let (mut size, tokens) = self.measure(chat, context).await?;
        let pictures = self.read_headers(chat).await?;
        pictures.check_context(pictures.rows().tokens(), context)?;
        let (markup_bytes, markup_tokens) = pictures.markup_size();
        size.bytes += markup_bytes;
        Ok((pictures, Pool::for_text(size.bytes), size.memory(tokens + markup_tokens)))
    }

    /// Gives `request` the format of its reply, and the constraint that `chat` calls for.
    async fn constrain_reply(
        &self,
        mut request: Request,
        chat: Arc<Chat>,
        reply: Reply,
    ) -> Result<Request, TextError> {
        let mut grammar = None;
        if chat.is_constrained() {
            let schemas: usize = chat.tools.iter().map(|it| schema_size(&it.parameters)).sum();
            let size = schemas + chat.output.as_ref().map_or(0, Grammar::size);
            let (chat, reply, stops) = (chat.clone(), reply.clone(), request.stop_tokens.clone());
            grammar = Some(self.compile(size, move |_| reply.grammar(&chat, &stops)).await?);
        }
        request = reply.constrain(request, &chat, grammar)?;
        Ok(request.reply_format(ReplyFormat::new(reply)))
    }

    /// Runs `compile` as a stage, for grammars whose sizes add up to `size`. The matcher keeps the
    /// charge for its own memory.
    pub async fn compile(
        &self,
        size: usize,
        compile: impl FnOnce(&Tokenizer) -> Result<Matcher, TextError> + Send + 'static,
    ) -> Result<Matcher, TextError> {
        // Even a short grammar can take long to compile.
        let (pool, memory) = (Pool::Long, Grammar::memory_to_compile(size));
        let work = move |tokenizer: &Tokenizer, _: &Cancel| compile(tokenizer);
        let (matcher, charge) = self.stage(pool, memory, false, work).await?;
        Ok(matcher.paid_with(charge))
    }

    /// Returns the size of the chat's text and an estimate of its number of tokens, which is either
    /// the worst case of one per byte or an approximate count. Fails if the text is far too long for
    /// `context`.
    async fn measure(
        &self,
        chat: &Arc<Chat>,
        context: Tokens,
    ) -> Result<(TextSize, usize), TextError> {
        let size = TextSize::of(chat);
        size.check(self.engine.tokenizer(), context)?;
        // Counting the tokens means tokenising the text an extra time. Skip the count if the memory
        // budget can afford the worst case, which is one token per byte.
        let worst = size.memory(size.bytes);
        let is_affordable = worst <= MOST_UNCOUNTED && self.arrival.has_room(worst);
        if is_affordable && !size.is_probably_too_long(context) {
            return Ok((size, size.bytes));
        }
        // Refuse without counting if tokenising this many bytes would exceed the whole budget,
        // however few tokens they make.
        self.arrival.check_size(size.memory(0)).map_err(TextError::Engine)?;
        let chat = chat.clone();
        let count = move |tokenizer: &Tokenizer, cancel: &Cancel| {
            estimate::count(tokenizer, &chat, context, cancel)
        };
        let pool = Pool::for_text(size.bytes);
        Ok((size, self.stage(pool, size.memory_to_count(), false, count).await?.0))
    }

    async fn read_headers(&self, chat: &Arc<Chat>) -> Result<Pictures, TextError> {
        let files = chat.messages.iter().flat_map(Message::pictures);
        let Some(memory) = files.map(PictureFile::header_memory).max() else {
            return Ok(Pictures::default());
        };
        let chat = chat.clone();
        let read = move |tokenizer: &Tokenizer, _: &Cancel| Pictures::of(&chat.messages, tokenizer);
        Ok(self.stage(Pool::Long, Bytes(memory), true, read).await?.0)
    }

    /// Charges `memory` to the budget, and then runs `work`. The thread that runs `work` holds the
    /// charge, so if the caller drops this future, the memory is not released until the thread has
    /// stopped using it.
    async fn stage<T: Send + 'static>(
        &self,
        pool: Pool,
        memory: Bytes,
        for_pictures: bool,
        work: impl FnOnce(&Tokenizer, &Cancel) -> Result<T, TextError> + Send + 'static,
    ) -> Result<(T, Charge), TextError> {
        let charge = match self.run {
            Run::Here => self.arrival.try_charge_as(memory, for_pictures),
            Run::OnThreads => self.arrival.charge_as(memory, for_pictures).await,
        };
        let charge = charge.map_err(TextError::Engine)?;
        let tokenizer = self.engine.tokenizer().clone();
        let work = move |cancel: &Cancel| work(&tokenizer, cancel).map(|made| (made, charge));
        match self.run {
            Run::Here => catching_panics(|| work(&Cancel::default())),
            Run::OnThreads => {
                self.arrival.within(pool.run(work)).await.map_err(TextError::Engine)?
            }
        }
    }
}
