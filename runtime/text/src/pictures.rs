//! Lays a chat's pictures into its prompt: first their markers, and then their tiles.

use laneway_engine::{Picture, PictureContent, Rows, TokenId, Tokens};
use laneway_pictures::{Grid, PictureFile, Preprocessor};

use crate::{Message, TextError, Tokenizer};

/// A chat's pictures in order, of which only the headers have been read.
pub(crate) struct Pictures<'a> {
    /// `None` in a chat without pictures.
    preprocessor: Option<&'a Preprocessor>,
    files: Vec<(&'a PictureFile, Grid)>,
}

impl<'a> Pictures<'a> {
    pub fn of(
        messages: &'a [Message],
        preprocessor: &'a Result<Preprocessor, TextError>,
    ) -> Result<Self, TextError> {
        let files: Vec<_> = messages.iter().flat_map(Message::pictures).collect();
        if files.is_empty() {
            return Ok(Self { preprocessor: None, files: Vec::new() });
        }
        let preprocessor = preprocessor.as_ref().map_err(Clone::clone)?;
        if files.len() > Tokenizer::MOST_PICTURES {
            return Err(TextError::TooManyPictures(files.len()));
        }
        let files = files.into_iter().map(|file| Ok((file, preprocessor.grid(file.size()?))));
        let files = files.collect::<Result<_, TextError>>()?;
        Ok(Self { preprocessor: Some(preprocessor), files })
    }

    /// The rows of all their tiles.
    pub fn rows(&self) -> Rows {
        let rows = |grid: &Grid| grid.rows().try_into().map_or(Rows::MAX, Rows);
        self.files.iter().map(|(_, grid)| rows(grid)).sum()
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
        let markups = self.files.iter().map(|(_, grid)| grid.markup()).chain([String::new()]);
        Ok(texts.into_iter().zip(markups).map(|(text, markup)| text.to_owned() + &markup).collect())
    }

    /// Decodes them, and puts each tile on its run of placeholders in `prompt`.
    ///
    /// A tile is a picture of its own to the engine, so that it is encoded, and cached, by itself.
    pub fn place(
        &self,
        prompt: &[TokenId],
        placeholder: Option<TokenId>,
    ) -> Result<Vec<Picture>, TextError> {
        let Some(preprocessor) = self.preprocessor else { return Ok(Vec::new()) };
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
            for (tile, at) in preprocessor.tiles(file)?.iter().zip(&mut starts) {
                let content = PictureContent::Tile(tile.pixels.clone());
                pictures.push(Picture::new(Tokens::of(at), rows, tile.hash).content(content));
            }
        }
        Ok(pictures)
    }
}
