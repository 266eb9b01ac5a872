//! Lays a chat's pictures into its prompt: first their markers, and then their tiles.

use laneway_core::{Bytes, Capabilities, Picture, PictureContent, Rows, TokenId, Tokens};
use laneway_pictures::{Cancel, PictureFile, Plan, Preprocessor};

use crate::{Message, TextError, Tokenizer};

/// A chat's pictures in order, of which only the headers have been read.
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

    /// The rows of all their tiles.
    pub fn rows(&self) -> Rows {
        self.plans().map(|plan| plan.grid.rows().try_into().map_or(Rows::MAX, Rows)).sum()
    }

    /// What their tiles take, as pixels and then also as the rows that the encoder makes.
    pub fn tile_memory(&self, capabilities: &Capabilities) -> Bytes {
        let pixels = Bytes(self.plans().map(|plan| plan.tiles).sum());
        pixels + capabilities.picture_memory(self.rows())
    }

    /// The most that decoding takes besides, since they are decoded one at a time.
    pub fn work_memory(&self) -> Bytes {
        Bytes(self.plans().map(|plan| plan.work).max().unwrap_or(0))
    }

    fn plans(&self) -> impl Iterator<Item = &Plan> {
        self.files.iter().map(|(_, plan)| plan)
    }

    /// Spares the decoding of pictures whose `prompt` the engine would refuse.
    pub fn check_room(&self, prompt: Tokens, context: Tokens) -> Result<(), TextError> {
        if self.files.is_empty() || prompt < context {
            return Ok(());
        }
        Err(TextError::PicturesPastContext { prompt, context })
    }

    /// Replaces the one placeholder that the template wrote for each picture with its markup.
    pub fn spell_out(&self, prompt: String) -> Result<String, TextError> {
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

    /// Decodes them, and puts each tile on its run of placeholders in `prompt`.
    ///
    /// A tile is a picture of its own to the engine, so that it is encoded, and cached, by itself.
    pub fn place(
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
