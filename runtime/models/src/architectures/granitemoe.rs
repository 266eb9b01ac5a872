//! IBM's Granite MoE: experts stacked in two tensors for each layer, and four multipliers.

use laneway_device::{ExpertShape, Shape};

use super::Architecture;
use crate::config::{Decoder, Fields, Scales};
use crate::error::Result;
use crate::manifest::{FeedForward, Role, Weight};

pub(super) const GRANITE_MOE: Architecture =
    Architecture { name: "granitemoe", decoder, feed_forward };

const MOST_EXPERTS: usize = 1 << 12;

fn decoder(fields: Fields<'_>) -> Result<Decoder> {
    let mut decoder = Decoder::read(fields)?;
    fields.only("shared_intermediate_size", |size| size == 0)?;
    let count = fields.size("num_local_experts", None, MOST_EXPERTS)?;
    let per_row = fields.size("num_experts_per_tok", None, count)?;
    decoder.shape.experts = Some(ExpertShape { count, per_row });
    decoder.scales = Scales {
        embedding: fields.factor("embedding_multiplier", 1.0)?,
        attention: fields.factor("attention_multiplier", 1.0)?,
        residual: fields.factor("residual_multiplier", 1.0)?,
        logits: fields.factor("logits_scaling", 1.0)?.recip(),
    };
    Ok(decoder)
}

/// Each tensor has its published name, and the one that transformers 5 gives it in memory.
fn feed_forward(layer: &str, &Shape { width, inner, experts, .. }: &Shape) -> FeedForward {
    let count = experts.map_or(0, |experts| experts.count);
    let name = |name| format!("{layer}.block_sparse_moe.{name}");
    FeedForward::Stacked {
        router: Weight::new(name("router.layer.weight"), [count, width], Role::Inner)
            .or(name("router.weight")),
        gate_up: Weight::new(name("input_linear.weight"), [count, 2 * inner, width], Role::Inner)
            .or(name("experts.gate_up_proj")),
        down: Weight::new(name("output_linear.weight"), [count, width, inner], Role::Output)
            .or(name("experts.down_proj")),
    }
}
