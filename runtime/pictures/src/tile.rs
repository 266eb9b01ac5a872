//! A tile: the rectangle of pixels that the vision encoder takes at a time.

use std::sync::Arc;

use image::RgbImage;

use crate::Size;

/// A rectangle of pixels, with the hash that identifies it in the prefix cache.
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
    pub(crate) fn cut(picture: &RgbImage, (line, column): (u32, u32), size: Size) -> Self {
        let (height, length) = (size.height as usize, size.width as usize * 3);
        let lines = picture.chunks_exact(picture.width() as usize * 3).skip(line as usize * height);
        let lines = lines.take(height).map(|pixels| &pixels[column as usize * length..][..length]);
        let pixels = lines.collect::<Vec<_>>().concat();
        Self { hash: blake3::derive_key("laneway tile", &pixels), pixels: pixels.into() }
    }
}
