//! Llama and its kin, such as SmolLM2: the plain decoder, with a dense feed-forward block.

use super::Architecture;
use crate::config::Decoder;
use crate::manifest::{Block, FeedForward, Names};

pub(super) const LLAMA: Architecture = Architecture {
    name: "llama",
    text: None,
    decoder: Decoder::read,
    names: Names::transformers("model.", feed_forward),
};

pub(super) fn feed_forward(block: Block<'_>) -> FeedForward {
    block.dense(["mlp.gate_proj.weight", "mlp.up_proj.weight", "mlp.down_proj.weight"])
}
