//! The encoders of pictures: a transformer over a tile's patches, and the connector that turns the
//! patches into rows of the decoder's width.
//!
//! Idefics3's encoder takes squares of one size. Qwen's takes a whole picture of any size as one
//! tile, and so also has rope in two dimensions and a table of positions that it stretches to fit.

mod config;
mod forward;
mod layout;
mod names;
mod program;
mod rearrange;
mod schedule;

pub(crate) use self::config::Vision;
pub(crate) use self::forward::{Forward, Tile};
pub(crate) use self::program::{Encoder, tensors};
pub(crate) use self::rearrange::Rearrangement;
pub(crate) use self::schedule::Schedule;
