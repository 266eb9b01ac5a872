//! The rows of a prompt that come from pictures.

use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;

use crate::{Bytes, Receipt, Rows, Tokens};

/// A range of a prompt's rows that come from a picture and not from the embedding table.
#[derive(Clone, Debug, PartialEq, derive_setters::Setters)]
#[non_exhaustive]
#[setters(generate = false, strip_option)]
pub struct Picture {
    /// The position of the picture's first row in the prompt.
    pub at: Tokens,
    /// How many rows the picture takes.
    pub rows: Rows,
    /// How many of the rows lie side by side in the picture, for a model with
    /// [coordinates](crate::Request::coordinates). The rows then run through the picture line by
    /// line. Without it, they are placed like text.
    #[setters(generate)]
    pub columns: Option<NonZeroU32>,
    /// A strong hash of the content. The caches treat pictures with equal hashes as the same
    /// picture.
    pub hash: [u8; 32],
    /// What the rows are made from. Only a simulated back end accepts a picture without content.
    #[setters(generate)]
    pub content: Option<PictureContent>,
    /// Shows that the engine's memory budget has been charged for the content.
    #[doc(hidden)]
    pub receipt: Receipt,
}

impl Picture {
    /// A picture of `rows` rows that starts at position `at`.
    pub fn new(at: Tokens, rows: Rows, hash: [u8; 32]) -> Self {
        Self { at, rows, columns: None, hash, content: None, receipt: Receipt::default() }
    }

    /// The positions that the picture takes in the prompt.
    pub fn positions(&self) -> Range<Tokens> {
        self.at..self.at + self.rows.tokens()
    }

    /// How many of the picture's rows lie among `positions`.
    pub fn rows_among(&self, positions: &Range<Tokens>) -> Rows {
        (self.positions().end.min(positions.end) - self.at.max(positions.start)).rows()
    }

    /// Whether a cut just before `position` would leave rows of the picture on both sides.
    pub fn is_cut_at(&self, position: Tokens) -> bool {
        self.at < position && position < self.positions().end
    }
}

/// What a [`Picture`]'s rows are made from.
#[derive(Clone, derive_more::Debug, PartialEq)]
#[non_exhaustive]
pub enum PictureContent {
    /// The rows themselves, one after another, as the model's first layer takes them.
    #[debug("Rows({} numbers)", _0.len())]
    Rows(Arc<[f32]>),
    /// One tile for the model's encoder: red, green and blue bytes, line by line. If the encoder's
    /// tiles vary in shape, the picture's rows and columns say which this one has.
    #[debug("Tile({} bytes)", _0.len())]
    Tile(Arc<[u8]>),
}

/// Why a back end can't make a [`Picture`]'s rows from its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum PictureFlaw {
    /// The picture has no content.
    #[error("has neither pixels nor rows")]
    NoContent,
    /// The content is a tile of pixels, and the model takes only rows.
    #[error("is pixels, and this model has no encoder for them")]
    NoEncoder,
    /// The content is a tile, and the picture doesn't have as many rows as the encoder makes of
    /// one.
    #[error("takes {found} of the prompt, but a tile becomes {wanted}")]
    WrongHeight { found: Rows, wanted: Rows },
    /// The content is a tile, and the picture has fewer or more rows than any that the encoder
    /// takes.
    #[error("takes {found} of the prompt, but a tile becomes {} to {most}", fewest.0)]
    HeightOutOfRange { found: Rows, fewest: Rows, most: Rows },
    /// The encoder needs to know the tile's shape, and the picture doesn't give it.
    #[error("needs a number of columns that divides its {rows}")]
    NoShape { rows: Rows },
    /// The content has too many or too few bytes.
    #[error("holds {found}, but this model needs {wanted}")]
    WrongSize { found: Bytes, wanted: Bytes },
    /// One of the rows holds an infinity or a NaN.
    #[error("has a number that is not finite in row {row}")]
    NotFinite { row: usize },
}
