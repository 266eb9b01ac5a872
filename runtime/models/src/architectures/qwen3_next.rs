//! Qwen3-Next: like Qwen3.5 MoE, but for text only, and with the delta nets' projections in two
//! tensors. Some layers may be dense.

use super::{Architecture, qwen3_5, qwen3_5_moe};
use crate::checkpoint::{Dialect, Generation};
use crate::config::{Defaults, Fields, Rotation, experts, hybrid};
use crate::error::Result;
use crate::manifest::Names;
use crate::spec::ModelSpec;

pub(super) const QWEN3_NEXT: Architecture =
    Architecture { names: NAMES, gguf: Some(GGUF), ..Architecture::new("qwen3_next", spec) };

const GGUF: Dialect = Dialect::hybrid_mixture("qwen3next", Generation::Qwen3Next);

const NAMES: Names = {
    let (qkvz, ba) = ("linear_attn.in_proj_qkvz", "linear_attn.in_proj_ba");
    let mut names = qwen3_5::NAMES;
    names.hybrid.delta.projections = [qkvz, qkvz, ba, ba];
    names.hybrid.delta.by_key_head = [true; 2];
    names
};

const EXPERTS: experts::Options =
    experts::Options { shared: qwen3_5_moe::EXPERTS.shared, ..experts::Options::QWEN };

const DEFAULTS: Defaults = &[
    ("vocab_size", 151_936.0),
    ("hidden_size", 2048.0),
    ("intermediate_size", 5632.0),
    ("num_hidden_layers", 48.0),
    ("num_attention_heads", 16.0),
    ("num_key_value_heads", 2.0),
    ("head_dim", 256.0),
    ("max_position_embeddings", 32_768.0),
    ("partial_rotary_factor", 0.25),
    ("num_local_experts", 512.0),
    ("num_experts_per_tok", 10.0),
    ("moe_intermediate_size", 512.0),
    ("shared_expert_intermediate_size", 512.0),
    ("norm_topk_prob", 1.0),
];

fn spec(fields: Fields<'_>) -> Result<ModelSpec> {
    let fields = fields.with_defaults(DEFAULTS);
    let options = hybrid::Options { rotation: Rotation::Partial, ..qwen3_5::OPTIONS };
    experts::add(fields, hybrid::read(fields, options)?, EXPERTS)
}
