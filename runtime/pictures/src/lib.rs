//! From a picture file to the tiles that a vision encoder takes.
//!
//! A [`PictureFile`] holds a PNG, JPEG, WebP or GIF as it was saved. A model's [`Preprocessor`]
//! makes a [`Plan`] from the header alone: the [`Grid`] that it will be cut into, and the memory that
//! takes. So a prompt can be laid out, charged for or refused before any pixel is decoded. Then the
//! preprocessor makes the [`Tile`]s.

#![forbid(unsafe_code)]

mod cache;
mod cancel;
mod chunks;
mod decode;
mod error;
mod exif;
mod file;
mod grid;
mod png_metadata;
mod preprocessor;
mod resize;
mod settings;
mod size;
mod tile;

pub use cancel::Cancel;
pub use error::{PictureError, PictureFault, SettingsError};
pub use file::PictureFile;
pub use grid::Grid;
pub use preprocessor::{Plan, Preprocessor};
pub use size::Size;
pub use tile::Tile;
