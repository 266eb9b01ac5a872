//! IBM's Granite MoE: experts stacked in two tensors for each layer, and four multipliers.

use super::Architecture;
use crate::config::{Decoder, Fields, Scales};
use crate::error::Result;
use crate::manifest::{Block, FeedForward, Names};

pub(super) const GRANITE_MOE: Architecture = Architecture {
    name: "granitemoe",
    text: None,
    decoder,
    names: Names::transformers("model.", feed_forward),
};

fn decoder(fields: Fields<'_>) -> Result<Decoder> {
    let mut decoder = Decoder::read(fields)?.with_experts(fields)?;
    decoder.scales = Scales {
        embedding: fields.factor("embedding_multiplier", 1.0)?,
        attention: fields.factor("attention_multiplier", 1.0)?,
        residual: fields.factor("residual_multiplier", 1.0)?,
        logits: fields.factor("logits_scaling", 1.0)?.recip(),
    };
    Ok(decoder)
}

/// The tensors have their published names, or those that transformers 5 gives them in memory.
fn feed_forward(block: Block<'_>) -> FeedForward {
    let block = block.within("block_sparse_moe.");
    block.best_of([
        block.fused("router.layer.weight", "input_linear.weight", "output_linear.weight"),
        block.fused("router.weight", "experts.gate_up_proj", "experts.down_proj"),
    ])
}
