//! Inserts a chat's pictures into its prompt: first the placeholder tokens, and then the decoded
//! tiles that go in their positions.

use laneway_core::{Bytes, Capabilities, Picture, PictureContent, Rows, TokenId, Tokens};
use laneway_pictures::{Cancel, PictureFile, Plan, Preprocessor};

use crate::{Message, TextError, Tokenizer};

/// A chat's pictures, in order. Only their headers have been read so far.
#[derive(Default)]
pub(crate) struct Pictures {
    files: Vec<(PictureFile, Plan)>,
}

impl Pictures {
    pub fn of(messages: &[Message], tokenizer: &Tokenizer) -> Result<Self, TextError> {
        let files: Vec<_> = messages.iter().flat_map(Message::pictures).collect();
        if files.is_empty() {
            return Ok(Self::default());
        }
        let preprocessor = tokenizer.preprocessor()?;
        if files.len() > Tokenizer::MOST_PICTURES {
            return Err(TextError::TooManyPictures(files.len()));
        }
        let files = files.into_iter().map(|file| Ok((file.clone(), preprocessor.plan(file)?)));
        Ok(Self { files: files.collect::<Result<_, TextError>>()? })
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// The number of prompt positions that all the pictures' tiles take.
    pub fn rows(&self) -> Rows {
        self.plans().map(|plan| plan.grid.rows().try_into().map_or(Rows::MAX, Rows)).sum()
    }

    /// The memory that the tiles need: their pixels, plus the embeddings that the encoder will
    /// make.
    pub fn tile_memory(&self, capabilities: &Capabilities) -> Bytes {
        let pixels = Bytes(self.plans().map(|plan| plan.tiles).sum());
        pixels + capabilities.picture_memory(self.rows())
    }

    /// The temporary memory needed for decoding. Pictures are decoded one at a time, so this is the
    /// largest single picture's need.
    pub fn work_memory(&self) -> Bytes {
        Bytes(self.plans().map(|plan| plan.work).max().unwrap_or(0))
    }

    fn plans(&self) -> impl Iterator<Item = &Plan> {
        self.files.iter().map(|(_, plan)| plan)
    }

    /// Fails if a prompt of length `prompt` doesn't fit `context`, so that no picture is decoded
    /// for a request that the engine would refuse.
    pub fn check_context(&self, prompt: Tokens, context: Tokens) -> Result<(), TextError> {
        if self.files.is_empty() || prompt < context {
            return Ok(());
        }
        Err(TextError::PicturesPastContext { prompt, context })
    }

    /// Expands the single placeholder that the template wrote for each picture into that picture's
    /// full markup, which has one placeholder per position.
    pub fn expand_placeholders(&self, prompt: String) -> Result<String, TextError> {
        if self.files.is_empty() {
            return Ok(prompt);
        }
        let texts: Vec<_> = prompt.split(Preprocessor::PLACEHOLDER).collect();
        let (placed, given) = (texts.len() - 1, self.files.len());
        if placed != given {
            return Err(TextError::Refused(format!("it places {placed} of {given} pictures")));
        }
        let markups = self.plans().map(|plan| plan.grid.markup()).chain([String::new()]);
        Ok(texts.into_iter().zip(markups).map(|(text, markup)| text.to_owned() + &markup).collect())
    }

    /// Decodes the pictures, and assigns each tile to its consecutive placeholder tokens in
    /// `prompt`.
    ///
    /// Each tile becomes a separate [`Picture`], so the engine encodes and caches it separately.
    pub fn decode_tiles(
        &self,
        tokenizer: &Tokenizer,
        prompt: &[TokenId],
        cancel: &Cancel,
    ) -> Result<Vec<Picture>, TextError> {
        if self.is_empty() {
            return Ok(Vec::new());
        }
        let preprocessor = tokenizer.preprocessor()?;
        let placeholder = tokenizer.token_id(Preprocessor::PLACEHOLDER);
        let is_placeholder = |&at: &usize| Some(prompt[at]) == placeholder;
        let positions: Vec<_> = (0..prompt.len()).filter(is_placeholder).collect();
        if positions.len() != self.rows().get() {
            let cause = format!("it has no token for {}", Preprocessor::PLACEHOLDER);
            return Err(TextError::Tokenizer(cause));
        }
        let rows = Rows(preprocessor.rows_per_tile());
        let mut starts = positions.into_iter().step_by(rows.get());
        let mut pictures = Vec::new();
        for (file, _) in &self.files {
            for (tile, at) in preprocessor.tiles_until(file, cancel)?.iter().zip(&mut starts) {
                let content = PictureContent::Tile(tile.pixels.clone());
                pictures.push(Picture::new(Tokens::of(at), rows, tile.hash).content(content));
            }
        }
        Ok(pictures)
    }
}
