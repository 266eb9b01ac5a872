//! The architectures. A new one is a file here and an entry in [`ALL`].

mod granitemoe;
mod idefics3;
mod llama;
mod mixtral;
mod qwen3_moe;

use crate::config::{Decoder, Fields};
use crate::error::{ModelError, Result};
use crate::manifest::Names;

const ALL: [&Architecture; 5] = [
    &granitemoe::GRANITE_MOE,
    &idefics3::IDEFICS3,
    &llama::LLAMA,
    &mixtral::MIXTRAL,
    &qwen3_moe::QWEN3_MOE,
];

/// How one family of checkpoints describes itself.
#[derive(Debug)]
pub(crate) struct Architecture {
    /// Its `model_type`.
    pub(crate) name: &'static str,
    /// The field that holds the decoder's own config, in a model that has other parts too.
    pub(crate) text: Option<&'static str>,
    /// Reads its config.
    pub(crate) decoder: fn(Fields<'_>) -> Result<Decoder>,
    /// What transformers calls its tensors.
    pub(crate) names: Names,
}

/// The architecture that a config names.
pub(crate) fn of(fields: Fields<'_>) -> Result<&'static Architecture> {
    let Some(name) = fields.get("model_type") else {
        return Err(fields.bad("model_type", format!("one of {}", names())));
    };
    let known = ALL.into_iter().find(|architecture| name == architecture.name);
    known.ok_or_else(|| ModelError::UnknownArchitecture {
        name: fields.show("model_type"),
        known: names(),
    })
}

fn names() -> String {
    ALL.map(|architecture| architecture.name).join(", ")
}
