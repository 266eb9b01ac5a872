//! Idefics3, as in SmolVLM: a Llama decoder, whose config is nested beside a picture encoder's.

use super::{Architecture, llama};
use crate::config::{Defaults, Fields};
use crate::error::Result;
use crate::manifest::Names;
use crate::spec::ModelSpec;

const TEXT: &str = "text_config";

pub(super) const IDEFICS3: Architecture = Architecture {
    text_config: Some(TEXT),
    names: Names::transformers("model.text_model."),
    ..Architecture::new("idefics3", spec)
};

/// Llama's default sizes. They are needed because transformers leaves out of a nested config every
/// field that has its default value.
const DEFAULTS: Defaults = &[
    ("vocab_size", 32_000.0),
    ("hidden_size", 4096.0),
    ("intermediate_size", 11_008.0),
    ("num_hidden_layers", 32.0),
    ("num_attention_heads", 32.0),
];

fn spec(fields: Fields<'_>) -> Result<ModelSpec> {
    fields.only("quantization_config", |_| false)?;
    let text = fields.within(TEXT)?.with_defaults(DEFAULTS);
    text.only("model_type", |name| name == "llama")?;
    let mut spec = llama::spec(text)?;
    // transformers 4 reads this flag from the nested config, and transformers 5 from the outer one.
    spec.tied |= fields.flag("tie_word_embeddings")?;
    Ok(spec)
}
