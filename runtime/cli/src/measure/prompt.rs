//! A prompt to be timed. Decoding its pictures counts as part of the time.

use std::num::NonZeroU32;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use laneway::backend::PictureContent;
use laneway::{
    Capabilities, Message, Part, Picture, PictureFile, Request, Role, Rows, Sampling, TextEngine,
    TextError, TokenId, Tokens,
};

/// How many rows Qwen's encoder makes of 512 by 512 pixels, which is one of Idefics3's tiles.
const ROWS_OF_A_SQUARE: u32 = 256;

/// A prompt of any number of pictures, followed by text.
#[derive(Clone, Default)]
pub struct Prompt {
    request: Request,
    /// The picture files, kept so that each timed run can decode them again.
    files: Option<(TextEngine, Vec<PictureFile>)>,
}

impl Prompt {
    /// A prompt of one user message with the pictures in `files`. It is empty if there are none.
    pub fn of_files(text: &TextEngine, files: &[PictureFile]) -> Result<Self> {
        if files.is_empty() {
            return Ok(Self::default());
        }
        let request = text.chat(&[showing(files.iter().cloned())])?;
        let request = request.stop_tokens([]).sampling(Sampling::greedy());
        Ok(Self { request, files: Some((text.clone(), files.to_vec())) })
    }

    /// A prompt of tiles of random pixels, which take the encoder as long as real ones. An encoder
    /// of whole pictures gets one square picture instead, with about the area of that many tiles.
    pub fn of_noise(capabilities: &Capabilities, tiles: u32, random: &mut Rng) -> Result<Self> {
        let encoder = capabilities.encoder.as_ref().context(TextError::TakesNoPictures)?;
        let side = tiles.saturating_mul(ROWS_OF_A_SQUARE).min(encoder.rows.0).isqrt();
        let (tiles, each, columns) = match encoder.needs_columns {
            true => (1, Rows(side * side), NonZeroU32::new(side)),
            false => (tiles, encoder.rows, None),
        };
        let (rows, context) = (Tokens(tiles.saturating_mul(each.0)), capabilities.context);
        ensure!(rows < context, "{tiles} tiles take {rows}, past the model's context of {context}");
        let mut request = Request::new(vec![0; rows.get()]);
        for index in 0..tiles {
            let (mut pixels, mut hash) = (vec![0; encoder.pixels(each).get()], [0; 32]);
            random.fill(&mut pixels);
            random.fill(&mut hash);
            let mut picture = Picture::new(Tokens(index * each.0), each, hash);
            picture.columns = columns;
            request = request.picture(picture.content(PictureContent::Tile(pixels.into())));
        }
        Ok(request.into())
    }

    /// A prompt of one picture given as random embeddings, as if encoded outside the engine.
    pub fn of_rows(capabilities: &Capabilities, rows: Rows, random: &mut Rng) -> Result<Self> {
        let row = capabilities.picture_row.context(TextError::TakesNoPictures)?;
        let numbers = (0..rows.get() * row.get() / size_of::<f32>()).map(|_| random.f32() - 0.5);
        let (content, mut hash) = (PictureContent::Rows(numbers.collect()), [0; 32]);
        random.fill(&mut hash);
        let picture = Picture::new(Tokens::ZERO, rows, hash).content(content);
        Ok(Request::new(vec![0; rows.get()]).picture(picture).into())
    }

    /// Appends tokens from `ids` until the prompt is `length` long.
    pub fn filled(
        mut self,
        length: Tokens,
        ids: impl IntoIterator<Item = TokenId>,
    ) -> Result<Self> {
        let taken = self.len();
        ensure!(taken <= length, "the pictures take {taken}, more than the prompt's {length}");
        self.request.prompt.extend(ids.into_iter().take((length - taken).get()));
        Ok(self)
    }

    pub fn len(&self) -> Tokens {
        self.request.prompt_len()
    }

    pub fn tiles(&self) -> usize {
        let is_tile = |it: &&Picture| matches!(it.content, Some(PictureContent::Tile(_)));
        self.request.pictures.iter().filter(is_tile).count()
    }

    /// Builds the request as a server would. Pictures are decoded again unless they were already
    /// sent with this `salt`.
    pub(super) async fn request(&self, salt: &str) -> Result<Request> {
        let mut request = self.request.clone().cache_salt(salt);
        if let Some((text, files)) = &self.files {
            let message = showing(files.iter().map(|file| file.clone().cached(salt)));
            request.pictures = text.chat_async([message]).await?.pictures;
        }
        Ok(request)
    }
}

impl From<Request> for Prompt {
    fn from(request: Request) -> Self {
        Self { request, files: None }
    }
}

fn showing(files: impl Iterator<Item = PictureFile>) -> Message {
    Message::from_parts(Role::User, files.map(Part::Picture))
}
