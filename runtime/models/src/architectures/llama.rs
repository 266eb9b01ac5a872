//! Llama and its kin, such as SmolLM2: the plain decoder, with a dense feed-forward block.

use laneway_device::Shape;

use super::Architecture;
use crate::config::Decoder;
use crate::manifest::{FeedForward, Role, Weight};

pub(super) const LLAMA: Architecture =
    Architecture { name: "llama", decoder: Decoder::read, feed_forward };

fn feed_forward(layer: &str, &Shape { width, inner, .. }: &Shape) -> FeedForward {
    let weight = |name, shape, role| Weight::new(format!("{layer}.mlp.{name}.weight"), shape, role);
    FeedForward::Dense {
        gate: weight("gate_proj", [inner, width], Role::Inner),
        up: weight("up_proj", [inner, width], Role::Inner),
        down: weight("down_proj", [width, inner], Role::Output),
    }
}
