//! Makes a request from a chat or a text, and charges each stage to the engine's budget first.

use std::sync::Arc;

use laneway_core::{Bytes, Capabilities, Receipt, Request, TokenId};
use laneway_engine::{Arrival, Charge};
use laneway_pictures::{Cancel, PictureFile};

use crate::pictures::Pictures;
use crate::screen::{self, Extent};
use crate::{Message, Pool, TextError, Tokenizer};

/// A text whose worst case takes more than this is counted first, and then charged less.
const MOST_UNCOUNTED: Bytes = Bytes(512 << 20);

/// Where the stages run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Run {
    /// On the calling thread. Nothing waits, so the future is ready at its first poll.
    Here,
    /// On the [`Pool`]'s threads, once the budget has room.
    OnThreads,
}

/// Makes the prompts of one arrival.
pub(crate) struct Maker<'a> {
    pub tokenizer: &'a Tokenizer,
    pub capabilities: &'a Capabilities,
    pub arrival: &'a Arrival,
    pub run: Run,
}

impl Maker<'_> {
    /// The prompt that `encode` makes of `text`.
    pub async fn text(
        &self,
        text: String,
        encode: impl FnOnce(&Tokenizer, &str) -> Result<Vec<TokenId>, TextError> + Send + 'static,
    ) -> Result<Request, TextError> {
        let messages: Arc<[Message]> = Arc::new([Message::user(text)]);
        let (extent, tokens) = self.size_up(&messages).await?;
        let pool = Pool::for_text(extent.bytes);
        let encode = move |tokenizer: &Tokenizer, _: &Cancel| {
            encode(tokenizer, texts(&messages).next().unwrap_or_default())
        };
        Ok(Request::new(self.stage(pool, extent.memory(tokens), false, encode).await?.0))
    }

    /// The prompt for the assistant's next turn, which `encode` makes of the messages and their
    /// pictures' headers. Pictures are decoded last, once all else is known to be right.
    pub async fn chat(
        &self,
        messages: Vec<Message>,
        encode: impl FnOnce(&Tokenizer, &[Message], &Pictures) -> Result<Vec<TokenId>, TextError>
        + Send
        + 'static,
    ) -> Result<Request, TextError> {
        let (messages, context) = (Arc::<[Message]>::from(messages), self.capabilities.context);
        let (mut extent, tokens) = self.size_up(&messages).await?;
        let pictures = self.read_headers(&messages).await?;
        pictures.check_room(pictures.rows().tokens(), context)?;

        // A row's placeholder and its share of the markers are under 8 bytes and 2 tokens.
        let (rows, has_pictures) = (pictures.rows().get(), !pictures.is_empty());
        extent.bytes += 8 * rows;
        let tiles = pictures.tile_memory(self.capabilities);
        let memory = extent.memory(tokens + 2 * rows).max(pictures.work_memory()) + tiles;
        let pool = if has_pictures { Pool::Pictures } else { Pool::for_text(extent.bytes) };
        let make = move |tokenizer: &Tokenizer, cancel: &Cancel| {
            let mut request = Request::new(encode(tokenizer, &messages, &pictures)?);
            pictures.check_room(request.prompt_len(), context)?;
            request.pictures = pictures.place(tokenizer, &request.prompt, cancel)?;
            Ok(request)
        };
        let (mut request, mut charge) = self.stage(pool, memory, has_pictures, make).await?;
        // The tiles stay charged for as long as any copy of the request has them.
        charge.shrink_to(tiles);
        let receipt = Receipt::new(charge);
        request.pictures.iter_mut().for_each(|picture| picture.receipt = receipt.clone());
        Ok(request)
    }

    /// The size of the messages' text, and a bound on its tokens.
    async fn size_up(&self, messages: &Arc<[Message]>) -> Result<(Extent, usize), TextError> {
        let (extent, context) = (Extent::of(texts(messages)), self.capabilities.context);
        let extent = Extent { parts: extent.parts.max(messages.len()), ..extent };
        extent.check(self.tokenizer, context)?;
        // Counting doubles the work, so it is skipped if a token for each byte is affordable.
        let worst = extent.memory(extent.bytes);
        let is_affordable = worst <= MOST_UNCOUNTED && self.arrival.has_room(worst);
        if is_affordable && !extent.is_suspect(context) {
            return Ok((extent, extent.bytes));
        }
        // A text that the budget can't hold whatever its tokens is refused without being counted.
        self.arrival.check_size(extent.memory(0)).map_err(TextError::Engine)?;
        let messages = messages.clone();
        let count = move |tokenizer: &Tokenizer, cancel: &Cancel| {
            screen::count(tokenizer, texts(&messages), context, cancel)
        };
        let pool = Pool::for_text(extent.bytes);
        Ok((extent, self.stage(pool, extent.memory_to_count(), false, count).await?.0))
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

    /// Charges `memory`, and then does `work`. The charge stays with the work, so that it is not
    /// given back before a thread whose caller has left has stopped.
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
        let (charge, tokenizer) = (charge.map_err(TextError::Engine)?, self.tokenizer.clone());
        let work = move |cancel: &Cancel| work(&tokenizer, cancel).map(|made| (made, charge));
        match self.run {
            Run::Here => work(&Cancel::default()),
            Run::OnThreads => {
                self.arrival.within(pool.run(work)).await.map_err(TextError::Engine)?
            }
        }
    }
}

fn texts(messages: &[Message]) -> impl Iterator<Item = &str> + Clone {
    messages.iter().flat_map(Message::texts)
}
