//! Llama, and models that share its layout such as SmolLM2: the plain dense decoder.

use super::Architecture;
use crate::checkpoint::Dialect;
use crate::config::{Fields, decoder};
use crate::error::Result;
use crate::spec::ModelSpec;

pub(super) const LLAMA: Architecture =
    Architecture { gguf: Some(GGUF), ..Architecture::new("llama", spec) };

pub(super) const GGUF: Dialect = Dialect { interleaved_rope: true, ..Dialect::new("llama") };

pub(super) fn spec(fields: Fields<'_>) -> Result<ModelSpec> {
    decoder::read(fields, decoder::Options::default())
}
