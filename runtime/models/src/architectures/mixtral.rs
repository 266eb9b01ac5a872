//! Mistral's Mixtral: the plain decoder, with experts for its feed-forward block.

use super::Architecture;
use crate::config::{Decoder, Defaults, Fields};
use crate::error::Result;
use crate::manifest::{Block, FeedForward, Names};

pub(super) const MIXTRAL: Architecture = Architecture {
    name: "mixtral",
    text: None,
    decoder,
    names: Names::transformers("model.", feed_forward),
};

const DEFAULTS: Defaults = &[
    ("num_key_value_heads", 8.0),
    ("max_position_embeddings", 131_072.0),
    ("rms_norm_eps", 1e-5),
    ("rope_theta", 1e6),
];

fn decoder(fields: Fields<'_>) -> Result<Decoder> {
    let fields = fields.with_defaults(DEFAULTS);
    // Mixtral has no `use_sliding_window`, so a window that its config gives always applies.
    let (norms_heads, has_window) = (false, true);
    Decoder::with_attention(fields, norms_heads, has_window)?.with_experts(fields)
}

/// The experts are apart as they were published, or fused as transformers 5 holds them.
fn feed_forward(block: Block<'_>) -> FeedForward {
    let expert = |index| ["w1", "w3", "w2"].map(|name| format!("experts.{index}.{name}.weight"));
    let (published, renamed) = (block.within("block_sparse_moe."), block.within("mlp."));
    block.best_of([
        published.apart("gate.weight", expert),
        renamed.fused("gate.weight", "experts.gate_up_proj", "experts.down_proj"),
    ])
}
