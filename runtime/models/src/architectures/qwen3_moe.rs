//! Qwen3 MoE: Qwen3's attention, and many narrow experts. Some layers may be dense.

use super::{Architecture, qwen3};
use crate::checkpoint::Dialect;
use crate::config::{Defaults, Fields, decoder, experts};
use crate::error::Result;
use crate::spec::ModelSpec;

pub(super) const QWEN3_MOE: Architecture =
    Architecture { gguf: Some(GGUF), ..Architecture::new("qwen3_moe", spec) };

const GGUF: Dialect = Dialect {
    keys: &[("expert_feed_forward_length", "moe_intermediate_size")],
    ..Dialect::new("qwen3moe")
};

const DEFAULTS: Defaults = &[
    ("num_key_value_heads", 4.0),
    ("max_position_embeddings", 32_768.0),
    ("intermediate_size", 6144.0),
    ("sliding_window", 4096.0),
];

fn spec(fields: Fields<'_>) -> Result<ModelSpec> {
    let fields = fields.with_defaults(DEFAULTS);
    experts::add(fields, decoder::read(fields, qwen3::ATTENTION)?, experts::Options::QWEN)
}
