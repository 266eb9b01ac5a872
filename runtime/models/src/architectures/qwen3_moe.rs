//! Alibaba's Qwen3 MoE: many narrow experts, and a norm on each query head and key head.

use super::Architecture;
use crate::config::{Decoder, Defaults, Fields, WIDEST};
use crate::error::Result;
use crate::manifest::{Block, FeedForward, Names};

pub(super) const QWEN3_MOE: Architecture = Architecture {
    name: "qwen3_moe",
    text: None,
    decoder,
    names: Names::transformers("model.", feed_forward),
};

const DEFAULTS: Defaults = &[
    ("num_key_value_heads", 4.0),
    ("max_position_embeddings", 32_768.0),
    ("intermediate_size", 6144.0),
    ("sliding_window", 4096.0),
];

fn decoder(fields: Fields<'_>) -> Result<Decoder> {
    let fields = fields.with_defaults(DEFAULTS);
    let (norms_heads, has_window) = (true, fields.flag("use_sliding_window")?);
    let mut decoder =
        Decoder::with_attention(fields, norms_heads, has_window)?.with_experts(fields)?;
    // The switch alone turns on a window of the default size.
    let context = decoder.context.get();
    let is_short = || fields.size("sliding_window", Some(context), context - 1).is_ok();
    fields.only("use_sliding_window", |_| !has_window || !is_short())?;
    decoder.shape.inner = fields.size("moe_intermediate_size", None, WIDEST)?;
    // These two would make some layers dense.
    fields.only("decoder_sparse_step", |step| step == 1)?;
    fields.only("mlp_only_layers", |layers| layers.as_array().is_some_and(Vec::is_empty))?;
    if !fields.flag("norm_topk_prob")? {
        return Err(fields.bad("norm_topk_prob", "true: the chosen experts' weights add up to 1"));
    }
    Ok(decoder)
}

/// The experts are apart as they were published, or fused as transformers 5 holds them.
fn feed_forward(block: Block<'_>) -> FeedForward {
    let expert =
        |index| ["gate", "up", "down"].map(|name| format!("experts.{index}.{name}_proj.weight"));
    let block = block.within("mlp.");
    block.best_of([
        block.apart("gate.weight", expert),
        block.fused("gate.weight", "experts.gate_up_proj", "experts.down_proj"),
    ])
}
