//! Mistral: the plain dense decoder, with defaults that differ from Llama's. A sliding window is
//! refused.
//!
//! Its `head_dim` need not be `hidden_size / num_attention_heads`, as in Mistral NeMo. llama.cpp
//! converts it to a `llama` file.

use super::Architecture;
use crate::config::decoder::{self, Window};
use crate::config::{Defaults, Fields};
use crate::error::Result;
use crate::spec::ModelSpec;

pub(super) const MISTRAL: Architecture = Architecture::new("mistral", spec);

const DEFAULTS: Defaults = &[
    ("num_key_value_heads", 8.0),
    ("max_position_embeddings", 131_072.0),
    ("sliding_window", 4096.0),
];

fn spec(fields: Fields<'_>) -> Result<ModelSpec> {
    let options = decoder::Options { window: Window::Always, ..Default::default() };
    decoder::read(fields.with_defaults(DEFAULTS), options)
}
