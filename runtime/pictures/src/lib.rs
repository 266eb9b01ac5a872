//! Turns a picture file into the tiles that a vision encoder takes.
//!
//! A [`PictureFile`] holds an undecoded PNG, JPEG, WebP or GIF. From the header alone, a model's
//! [`Preprocessor`] makes a [`Plan`]: the [`Grid`] that the picture will be cut into, and the
//! memory needed. So a prompt can be built, charged for or refused before any pixel is decoded. The
//! preprocessor then decodes the picture into [`Tile`]s.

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
