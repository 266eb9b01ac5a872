//! Dense Qwen3: a decoder that RMS-norms each query head and key head before rope.

use super::Architecture;
use crate::checkpoint::Dialect;
use crate::config::decoder::{self, Window};
use crate::config::{Defaults, Fields};
use crate::error::Result;
use crate::spec::ModelSpec;

pub(super) const QWEN3: Architecture =
    Architecture { gguf: Some(Dialect::new("qwen3")), ..Architecture::new("qwen3", spec) };

pub(super) const ATTENTION: decoder::Options =
    decoder::Options { head_norms: true, window: Window::IfOn, qkv_bias: false, hybrid: None };

const DEFAULTS: Defaults = &[
    ("num_key_value_heads", 32.0),
    ("head_dim", 128.0),
    ("max_position_embeddings", 32_768.0),
    ("sliding_window", 4096.0),
];

fn spec(fields: Fields<'_>) -> Result<ModelSpec> {
    decoder::read(fields.with_defaults(DEFAULTS), ATTENTION)
}
