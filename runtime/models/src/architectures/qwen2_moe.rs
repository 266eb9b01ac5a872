//! Qwen1.5 MoE and Qwen2 MoE: Qwen2's attention, routed experts, and a shared expert whose output
//! is scaled by a sigmoid gate. Some layers may be dense.

use super::Architecture;
use crate::checkpoint::Dialect;
use crate::config::decoder::{self, Window};
use crate::config::experts::{self, Shared};
use crate::config::{Defaults, Fields};
use crate::error::Result;
use crate::spec::ModelSpec;

pub(super) const QWEN2_MOE: Architecture =
    Architecture { gguf: Some(GGUF), ..Architecture::new("qwen2_moe", spec) };

const SHARED_INNER: &str = "shared_expert_intermediate_size";

const GGUF: Dialect = Dialect {
    keys: &[
        ("expert_feed_forward_length", "moe_intermediate_size"),
        ("expert_shared_feed_forward_length", SHARED_INNER),
    ],
    renormalises: false,
    ..Dialect::new("qwen2moe")
};

const DEFAULTS: Defaults = &[
    ("num_key_value_heads", 16.0),
    ("max_position_embeddings", 32_768.0),
    ("intermediate_size", 5632.0),
    ("sliding_window", 4096.0),
    (SHARED_INNER, 5632.0),
];

fn spec(fields: Fields<'_>) -> Result<ModelSpec> {
    let fields = fields.with_defaults(DEFAULTS);
    let qkv_bias = fields.get("qkv_bias").is_none() || fields.flag("qkv_bias")?;
    let attention = decoder::Options { qkv_bias, window: Window::IfOn, ..Default::default() };
    let shared = Some(Shared { inner: SHARED_INNER, gated: true });
    let options = experts::Options { shared, ..experts::Options::QWEN };
    experts::add(fields, decoder::read(fields, attention)?, options)
}
