//! Idefics3's encoder of pictures: a SigLIP transformer over a tile's patches, and the connector
//! that turns the patches into a few rows of the decoder's width.

mod config;
mod forward;
mod program;
mod schedule;

pub(crate) use self::config::Vision;
pub(crate) use self::forward::Forward;
pub(crate) use self::program::{Encoder, tensors};
pub(crate) use self::schedule::Schedule;
