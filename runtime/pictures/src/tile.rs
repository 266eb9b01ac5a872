//! A tile: the square of pixels that the vision encoder takes at a time.

use std::sync::Arc;

use image::RgbImage;

/// A square of pixels, with the hash that identifies it in the prefix cache.
#[derive(Clone, derive_more::Debug, PartialEq, Eq)]
#[debug("Tile({} bytes, {})", pixels.len(), blake3::Hash::from(*hash))]
#[non_exhaustive]
pub struct Tile {
    /// The pixels, line by line, with three bytes each: red, green and blue.
    pub pixels: Arc<[u8]>,
    /// A BLAKE3 hash of the pixels, so it doesn't depend on the file's format or metadata.
    pub hash: [u8; 32],
}

impl Tile {
    /// Copies out the tile at `line` and `column` of the picture's grid.
    pub(crate) fn cut(picture: &RgbImage, (line, column): (u32, u32), side: u32) -> Self {
        let (side, length) = (side as usize, side as usize * 3);
        let lines = picture.chunks_exact(picture.width() as usize * 3).skip(line as usize * side);
        let lines = lines.take(side).map(|pixels| &pixels[column as usize * length..][..length]);
        let pixels = lines.collect::<Vec<_>>().concat();
        Self { hash: blake3::derive_key("laneway tile", &pixels), pixels: pixels.into() }
    }
}
