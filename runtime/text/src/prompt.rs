//! Builds a request from a chat or a text. The work is done in stages: counting tokens, reading
//! pictures' headers, and then tokenising and decoding pictures. The memory for each stage is
//! charged to the engine's budget before the stage runs.

use std::sync::Arc;

use laneway_core::{
    Bytes, Capabilities, Receipt, ReplyFormat, Request, TokenId, Tokens, ToolReader,
};
use laneway_engine::{Arrival, Charge};
use laneway_pictures::{Cancel, PictureFile};

use crate::estimate::{self, TextSize};
use crate::pictures::Pictures;
use crate::pool::catching_panics;
use crate::{Message, Pool, TextEngine, TextError, Tokenizer};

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
        let messages: Arc<[Message]> = Arc::new([Message::user(text)]);
        let (size, tokens) = self.measure(&messages).await?;
        let pool = Pool::for_text(size.bytes);
        let encode = move |tokenizer: &Tokenizer, _: &Cancel| {
            tokenizer.encode(texts(&messages).next().unwrap_or_default())
        };
        Ok(self.engine.ids(self.stage(pool, size.memory(tokens), false, encode).await?.0))
    }

    /// Builds a request for the assistant's next reply. Pictures are decoded last, after every
    /// cheaper check has passed.
    pub async fn chat(&self, messages: Vec<Message>) -> Result<Request, TextError> {
        let (messages, context) = (Arc::<[Message]>::from(messages), self.capabilities().context);
        let (mut size, tokens) = self.measure(&messages).await?;
        let pictures = self.read_headers(&messages).await?;
        pictures.check_context(pictures.rows().tokens(), context)?;

        // Each picture position adds under 8 bytes and 2 tokens to the text: its placeholder, and
        // its share of the markers between tiles.
        let (rows, has_pictures) = (pictures.rows().get(), !pictures.is_empty());
        size.bytes += 8 * rows;
        let tiles = pictures.tile_memory(self.capabilities());
        let memory = size.memory(tokens + 2 * rows).max(pictures.work_memory()) + tiles;
        let pool = if has_pictures { Pool::Pictures } else { Pool::for_text(size.bytes) };
        let make = move |tokenizer: &Tokenizer, cancel: &Cancel| {
            let ids = tokenizer.encode_with(&messages, &pictures)?;
            pictures.check_context(Tokens::of(ids.len()), context)?;
            Ok((pictures.decode_tiles(tokenizer, &ids, cancel)?, ids))
        };
        let ((pictures, ids), mut charge) = self.stage(pool, memory, has_pictures, make).await?;
        let mut request = self.engine.ids(ids);
        (request.pictures, request.reply_format) = (pictures, Some(ReplyFormat::new(NoTools)));
        // The tiles' memory stays charged until the last clone of the request drops them.
        charge.shrink_to(tiles);
        let receipt = Receipt::new(charge);
        request.pictures.iter_mut().for_each(|picture| picture.receipt = receipt.clone());
        Ok(request)
    }

    /// Returns the size of the messages' text and an estimate of its number of tokens, which is
    /// either the worst case of one per byte or an approximate count. Fails if the text is far too
    /// long for the context.
    async fn measure(&self, messages: &Arc<[Message]>) -> Result<(TextSize, usize), TextError> {
        let (size, context) = (TextSize::of(texts(messages)), self.capabilities().context);
        let size = TextSize { texts: size.texts.max(messages.len()), ..size };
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
        let messages = messages.clone();
        let count = move |tokenizer: &Tokenizer, cancel: &Cancel| {
            estimate::count(tokenizer, texts(&messages), context, cancel)
        };
        let pool = Pool::for_text(size.bytes);
        Ok((size, self.stage(pool, size.memory_to_count(), false, count).await?.0))
    }

    async fn read_headers(&self, messages: &Arc<[Message]>) -> Result<Pictures, TextError> {
        let files = messages.iter().flat_map(Message::pictures);
        let Some(memory) = files.map(PictureFile::header_memory).max() else {
            return Ok(Pictures::default());
        };
        let messages = messages.clone();
        let read = move |tokenizer: &Tokenizer, _: &Cancel| Pictures::of(&messages, tokenizer);
        Ok(self.stage(Pool::Long, Bytes(memory), true, read).await?.0)
    }

    /// Charges `memory` to the budget, and then runs `work`. The thread that runs `work` holds the
    /// charge, so if the caller drops this future, the memory is not released until the thread has
    /// stopped using it.
    pub async fn stage<T: Send + 'static>(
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

fn texts(messages: &[Message]) -> impl Iterator<Item = &str> + Clone {
    messages.iter().flat_map(Message::texts)
}

/// The format of a reply that is all text.
struct NoTools;

impl ToolReader for NoTools {
    fn tool_called(&self, _: &[TokenId]) -> Option<Arc<str>> {
        None
    }
}
