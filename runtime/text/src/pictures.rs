//! Inserts a chat's pictures into its prompt: first the placeholder tokens, and then the decoded
//! tiles that go in their positions.

use laneway_core::{Bytes, Capabilities, Picture, PictureContent, Rows, TokenId, Tokens};
use laneway_pictures::{Cancel, PictureFile, Plan};

use crate::{Message, TextError, Tokenizer};

/// A chat's pictures, in order. Only their headers have been read so far.
#[derive(Default)]
pub(crate) struct Pictures {
    files: Vec<(PictureFile, Plan)>,
    /// The token that the template writes for each picture.
    placeholder: &'static str,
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
        let files = files.collect::<Result<_, TextError>>()?;
        Ok(Self { files, placeholder: preprocessor.placeholder() })
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// The number of prompt positions that all the pictures' tiles take.
    pub fn rows(&self) -> Rows {
        self.plans().map(|plan| plan.grid.rows().try_into().map_or(Rows::MAX, Rows)).sum()
    }

    /// The most bytes and tokens that the pictures add to the prompt's text. Each position adds its
    /// placeholder, and under a byte and a token as its share of the markers between tiles.
    pub fn markup_size(&self) -> (usize, usize) {
        let rows = self.rows().get();
        ((self.placeholder.len() + 1) * rows, 2 * rows)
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
        let texts: Vec<_> = prompt.split(self.placeholder).collect();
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
        let placeholder = tokenizer.token_id(self.placeholder);
        let is_placeholder = |&at: &usize| Some(prompt[at]) == placeholder;
        let positions: Vec<_> = (0..prompt.len()).filter(is_placeholder).collect();
        if positions.len() != self.rows().get() {
            let cause = format!("it has no token for {}", self.placeholder);
            return Err(TextError::Tokenizer(cause));
        }
        let (mut pictures, mut placed) = (Vec::new(), 0);
        for (file, Plan { grid, .. }) in &self.files {
            for tile in preprocessor.tiles_until(file, cancel)?.iter() {
                let (at, rows) = (Tokens::of(positions[placed]), Rows(grid.rows_per_tile()));
                let mut picture = Picture::new(at, rows, tile.hash);
                picture.columns = grid.columns();
                pictures.push(picture.content(PictureContent::Tile(tile.pixels.clone())));
                placed += rows.get();
            }
        }
        Ok(pictures)
    }
}
