//! From a picture file to the tiles that a vision encoder takes.
//!
//! A [`PictureFile`] holds a PNG, JPEG, WebP or GIF as it was saved. A model's [`Preprocessor`]
//! tells from the header alone which [`Grid`] it will be cut into, so that a prompt can be laid out
//! and refused before any pixel is decoded, and then makes the [`Tile`]s.

#![forbid(unsafe_code)]

mod cache;
mod chunks;
mod decode;
mod error;
mod exif;
mod file;
mod grid;
mod preprocessor;
mod resize;
mod settings;
mod size;
mod tile;

pub use error::{PictureError, PictureFault, SettingsError};
pub use file::PictureFile;
pub use grid::Grid;
pub use preprocessor::Preprocessor;
pub use size::Size;
pub use tile::Tile;
