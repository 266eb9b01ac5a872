//! A model's picture encoder, and the steps that run it.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::{Bytes, Picture, PictureContent, Rows};

/// What a back end declares about the encoder that turns a tile of pixels into a picture's rows.
///
/// A tile's work is a list of parts, which run in order. A step runs as many as the policy's
/// limits allow, so the encoder is sliced like the rest of a read.
#[derive(Clone, Debug, PartialEq, Eq, derive_setters::Setters)]
#[non_exhaustive]
#[setters(generate = false)]
pub struct Encoder {
    /// How many rows a tile becomes.
    pub rows: Rows,
    /// The size of a tile's pixels.
    pub tile: Bytes,
    /// The parts of one tile's work.
    pub parts: Vec<EncoderPart>,
    /// How many hidden buffers the encoder has. Each keeps one half-encoded tile between steps, and
    /// while all are taken a new tile waits. With none, every tile is encoded in one step.
    #[setters(generate)]
    pub hidden_buffers: u32,
    /// How many encoded tiles are cached for later requests, which may have them at any position.
    #[setters(generate)]
    pub cached_tiles: u32,
}

/// The smallest piece of a tile's encoding that a step can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EncoderPart {
    /// How many bytes of the tile's pixels the part uploads, in one copy.
    pub pixels: Bytes,
    /// The part's cost, as the number of rows of text that could go through one layer in the same
    /// time.
    pub cost: u32,
}

impl EncoderPart {
    /// A part that uploads `pixels`, at `cost`.
    pub fn new(pixels: Bytes, cost: u32) -> Self {
        Self { pixels, cost }
    }
}

impl Encoder {
    /// An encoder with no hidden buffers and no cache.
    pub fn new(rows: Rows, tile: Bytes, parts: impl Into<Vec<EncoderPart>>) -> Self {
        Self { rows, tile, parts: parts.into(), hidden_buffers: 0, cached_tiles: 0 }
    }

    /// An encoder with `parts` parts of equal `cost`, of which the first uploads the whole `tile`.
    /// It has no hidden buffers and no cache.
    pub fn even(rows: Rows, tile: Bytes, parts: u32, cost: u32) -> Self {
        let part =
            |index| EncoderPart { pixels: if index == 0 { tile } else { Bytes::ZERO }, cost };
        Self::new(rows, tile, (0..parts).map(part).collect::<Vec<_>>())
    }

    /// The indices of all the parts.
    pub fn whole(&self) -> Range<u32> {
        0..self.parts.len() as u32
    }

    /// The total cost of the parts with these indices.
    pub fn cost(&self, parts: Range<u32>) -> u64 {
        self.among(parts).iter().map(|part| u64::from(part.cost)).sum()
    }

    /// Whether `picture` must be encoded. A simulated picture has no content, and counts as a tile
    /// if it has as many rows as one.
    pub fn takes(&self, picture: &Picture) -> bool {
        picture.rows == self.rows && !matches!(picture.content, Some(PictureContent::Rows(_)))
    }

    pub(crate) fn among(&self, parts: Range<u32>) -> &[EncoderPart] {
        &self.parts[parts.start as usize..parts.end as usize]
    }
}

/// The encoder's work in a [`Step`](crate::Step): which tile it encodes, and which parts it runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Encoding {
    /// Which of the request's pictures the tile is.
    pub picture: usize,
    /// Which of the [`Encoder::parts`] to run.
    pub parts: Range<u32>,
    /// Which of the encoder's hidden buffers keeps the tile between steps. Set exactly when the
    /// step runs only some of the parts.
    pub hidden_buffer: Option<u32>,
    pub(crate) rows: TileRows,
}

impl Encoding {
    /// Stores the encoded tile's rows. The back end must call this in the step that runs the tile's
    /// last part. Later steps find them in [`Step::picture_rows`](crate::Step::picture_rows).
    pub fn deliver(&self, rows: Vec<f32>) {
        self.rows.0.get_or_init(|| rows);
    }
}

/// Where a back end puts an encoded tile's rows. They are freed when no request, step or cache
/// refers to them, so a back end needn't keep track of them.
#[derive(Clone, Default)]
pub(crate) struct TileRows(Arc<OnceLock<Vec<f32>>>);

impl TileRows {
    pub(crate) fn get(&self) -> Option<&[f32]> {
        self.0.get().map(Vec::as_slice)
    }
}

impl fmt::Debug for TileRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TileRows({} numbers)", self.get().unwrap_or_default().len())
    }
}
