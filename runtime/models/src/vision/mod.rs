//! Idefics3's encoder of pictures: a SigLIP transformer over a tile's patches, and the connector
//! that makes a few rows of the decoder's width from them.

mod config;
mod forward;
mod manifest;
mod parts;
mod weights;

pub(crate) use self::config::Vision;
pub(crate) use self::forward::Forward;
pub(crate) use self::manifest::Manifest;
pub(crate) use self::parts::Parts;
pub(crate) use self::weights::Weights;
