//! Dense Qwen3.5: delta nets, and gated attention with multimodal rope in every fourth layer.

use super::Architecture;
use crate::checkpoint::{Dialect, Generation};
use crate::config::{Defaults, Fields, Rotation, hybrid};
use crate::error::Result;
use crate::manifest::Names;
use crate::spec::ModelSpec;

pub(super) const QWEN3_5: Architecture =
    multimodal("qwen3_5", |outer| hybrid::read_nested(outer, spec));

pub(super) const QWEN3_5_TEXT: Architecture =
    Architecture { gguf: Some(GGUF), ..text_only("qwen3_5_text", spec) };

const GGUF: Dialect = Dialect { hybrid: Some(Generation::Qwen3_5), ..Dialect::new("qwen35") };

/// The stems of the family's tensors in a text-only checkpoint and in a multimodal one. A decoder
/// that was taken out of a multimodal model may be saved with either.
const STEMS: [&str; 2] = ["model.", "model.language_model."];

pub(super) const NAMES: Names = Names { gains_less_one: true, ..Names::transformers(STEMS[0]) };

pub(super) const OPTIONS: hybrid::Options = hybrid::Options {
    rotation: Rotation::Multimodal,
    has_dense_layers: true,
    reads_gate_type: false,
};

const DEFAULTS: Defaults = &[
    ("vocab_size", 248_320.0),
    ("hidden_size", 4096.0),
    ("intermediate_size", 12_288.0),
    ("num_hidden_layers", 32.0),
    ("num_attention_heads", 16.0),
    ("num_key_value_heads", 4.0),
    ("head_dim", 256.0),
    ("max_position_embeddings", 32_768.0),
    ("partial_rotary_factor", 0.25),
];

/// An architecture of this family whose config is only a decoder's.
pub(super) const fn text_only(
    name: &'static str,
    spec: fn(Fields<'_>) -> Result<ModelSpec>,
) -> Architecture {
    Architecture { names: NAMES, other_stem: Some(STEMS[1]), ..Architecture::new(name, spec) }
}

/// An architecture of this family whose config nests a decoder's beside an encoder's.
pub(super) const fn multimodal(
    name: &'static str,
    spec: fn(Fields<'_>) -> Result<ModelSpec>,
) -> Architecture {
    Architecture {
        text_config: Some(hybrid::TEXT),
        names: Names { stem: STEMS[1], ..NAMES },
        other_stem: Some(STEMS[0]),
        ..Architecture::new(name, spec)
    }
}

fn spec(fields: Fields<'_>) -> Result<ModelSpec> {
    hybrid::read(fields.with_defaults(DEFAULTS), OPTIONS)
}
