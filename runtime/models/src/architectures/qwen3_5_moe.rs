//! Qwen3.5 MoE: Qwen3.5's mixers, with routed experts and a gated shared expert in every layer.

use super::{Architecture, qwen3_5};
use crate::checkpoint::{Dialect, Generation};
use crate::config::experts::{self, Shared};
use crate::config::{Defaults, Fields, hybrid};
use crate::error::Result;
use crate::spec::ModelSpec;

pub(super) const QWEN3_5_MOE: Architecture =
    qwen3_5::multimodal("qwen3_5_moe", |outer| hybrid::read_nested(outer, spec));

pub(super) const QWEN3_5_MOE_TEXT: Architecture =
    Architecture { gguf: Some(GGUF), ..qwen3_5::text_only("qwen3_5_moe_text", spec) };

const GGUF: Dialect = Dialect::hybrid_mixture("qwen35moe", Generation::Qwen3_5);

pub(super) const OPTIONS: hybrid::Options =
    hybrid::Options { has_dense_layers: false, ..qwen3_5::OPTIONS };

pub(super) const EXPERTS: experts::Options = experts::Options {
    inner: "moe_intermediate_size",
    shared: Some(Shared { inner: "shared_expert_intermediate_size", gated: true }),
    reads_norm_topk_prob: false,
    has_dense_layers: false,
};

const DEFAULTS: Defaults = &[
    ("vocab_size", 248_320.0),
    ("hidden_size", 2048.0),
    ("num_hidden_layers", 40.0),
    ("num_attention_heads", 16.0),
    ("num_key_value_heads", 2.0),
    ("head_dim", 256.0),
    ("max_position_embeddings", 32_768.0),
    ("partial_rotary_factor", 0.25),
    ("num_local_experts", 256.0),
    ("num_experts_per_tok", 8.0),
    ("moe_intermediate_size", 512.0),
    ("shared_expert_intermediate_size", 512.0),
];

fn spec(fields: Fields<'_>) -> Result<ModelSpec> {
    let fields = fields.with_defaults(DEFAULTS);
    experts::add(fields, hybrid::read(fields, OPTIONS)?, EXPERTS)
}
