//! Idefics3, as in SmolVLM: a Llama decoder, nested beside an encoder of pictures.

use super::{Architecture, llama};
use crate::config::{Decoder, Defaults, Fields};
use crate::error::Result;
use crate::manifest::Names;

const TEXT: &str = "text_config";

pub(super) const IDEFICS3: Architecture = Architecture {
    name: "idefics3",
    text: Some(TEXT),
    decoder,
    names: Names::transformers("model.text_model.", llama::feed_forward),
};

/// transformers leaves out of a nested config whatever has its default value.
const DEFAULTS: Defaults = &[
    ("vocab_size", 32_000.0),
    ("hidden_size", 4096.0),
    ("intermediate_size", 11_008.0),
    ("num_hidden_layers", 32.0),
    ("num_attention_heads", 32.0),
];

fn decoder(fields: Fields<'_>) -> Result<Decoder> {
    fields.only("quantization_config", |_| false)?;
    let text = fields.within(TEXT)?.with_defaults(DEFAULTS);
    text.only("model_type", |name| name == "llama")?;
    let mut decoder = Decoder::read(text)?;
    // transformers 4 asks the nested config, and transformers 5 the outer one.
    decoder.tied |= fields.flag("tie_word_embeddings")?;
    Ok(decoder)
}
