//! Qwen1.5, Qwen2 and Qwen2.5: a dense decoder that adds a bias to queries, keys and values.

use super::Architecture;
use crate::checkpoint::Dialect;
use crate::config::decoder::{self, Window};
use crate::config::{Defaults, Fields};
use crate::error::Result;
use crate::spec::ModelSpec;

pub(super) const QWEN2: Architecture =
    Architecture { gguf: Some(Dialect::new("qwen2")), ..Architecture::new("qwen2", spec) };

const DEFAULTS: Defaults = &[
    ("num_key_value_heads", 32.0),
    ("max_position_embeddings", 32_768.0),
    ("sliding_window", 4096.0),
];

fn spec(fields: Fields<'_>) -> Result<ModelSpec> {
    let options = decoder::Options { qkv_bias: true, window: Window::IfOn, ..Default::default() };
    decoder::read(fields.with_defaults(DEFAULTS), options)
}
