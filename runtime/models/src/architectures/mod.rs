//! The architectures. A new one is a file here and an entry in [`ALL`].

mod granitemoe;
mod llama;

use laneway_device::Shape;

use crate::config::{Decoder, Fields};
use crate::error::{ModelError, Result};
use crate::manifest::FeedForward;

const ALL: [&Architecture; 2] = [&granitemoe::GRANITE_MOE, &llama::LLAMA];

/// How one family of checkpoints describes itself.
#[derive(Debug)]
pub(crate) struct Architecture {
    /// Its `model_type`.
    pub(crate) name: &'static str,
    /// Reads its config.
    pub(crate) decoder: fn(Fields<'_>) -> Result<Decoder>,
    /// Lists the feed-forward tensors of the layer whose names start with `layer`.
    pub(crate) feed_forward: fn(layer: &str, &Shape) -> FeedForward,
}

/// The architecture that a config names.
pub(crate) fn of(fields: Fields<'_>) -> Result<&'static Architecture> {
    let Some(name) = fields.get("model_type") else {
        return Err(fields.bad("model_type", format!("one of {}", names())));
    };
    let known = ALL.into_iter().find(|architecture| name == architecture.name);
    known.ok_or_else(|| ModelError::UnknownArchitecture { name: fields.show("model_type") })
}

pub(crate) fn names() -> String {
    ALL.map(|architecture| architecture.name).join(", ")
}
