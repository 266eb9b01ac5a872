//! The supported architectures. Each file turns a config into a [`ModelSpec`], and says what
//! safetensors folders and GGUF files call that config's fields and the model's tensors.

mod granitemoe;
mod granitemoeshared;
mod idefics3;
mod llama;
mod mistral;
mod mixtral;
mod qwen2;
mod qwen2_moe;
mod qwen3;
mod qwen3_5;
mod qwen3_5_moe;
mod qwen3_moe;
mod qwen3_next;
mod qwen4_exp;

use crate::checkpoint::Dialect;
use crate::config::Fields;
use crate::error::{ModelError, Result};
use crate::manifest::Names;
use crate::spec::ModelSpec;

/// Every supported architecture, in alphabetical order, which is how error messages list them.
pub(crate) const ALL: &[&Architecture] = &[
    &granitemoe::GRANITE_MOE,
    &granitemoeshared::GRANITE_MOE_SHARED,
    &idefics3::IDEFICS3,
    &llama::LLAMA,
    &mistral::MISTRAL,
    &mixtral::MIXTRAL,
    &qwen2::QWEN2,
    &qwen2_moe::QWEN2_MOE,
    &qwen3::QWEN3,
    &qwen3_5::QWEN3_5,
    &qwen3_5_moe::QWEN3_5_MOE,
    &qwen3_5_moe::QWEN3_5_MOE_TEXT,
    &qwen3_5::QWEN3_5_TEXT,
    &qwen3_moe::QWEN3_MOE,
    &qwen3_next::QWEN3_NEXT,
    &qwen4_exp::QWEN4_EXP,
    &qwen4_exp::QWEN4_EXP_TEXT,
];

/// How one family of checkpoints describes its model.
#[derive(Debug)]
pub(crate) struct Architecture {
    /// The `model_type` in `config.json`.
    pub(crate) name: &'static str,
    /// The field that holds the decoder's config, in a model that also has an encoder.
    pub(crate) text_config: Option<&'static str>,
    /// Reads and checks the config.
    pub(crate) spec: fn(Fields<'_>) -> Result<ModelSpec>,
    /// The names of the tensors in a safetensors folder.
    pub(crate) names: Names,
    /// A stem that some folders have in place of the one in `names`.
    pub(crate) other_stem: Option<&'static str>,
    /// How a GGUF file describes the model. `None` if it has no GGUF form of its own, as when
    /// llama.cpp's converter writes it as another architecture.
    pub(crate) gguf: Option<Dialect>,
}

impl Architecture {
    /// An architecture with transformers' usual tensor names, and no GGUF form of its own.
    const fn new(name: &'static str, spec: fn(Fields<'_>) -> Result<ModelSpec>) -> Self {
        let names = Names::transformers("model.");
        Self { name, text_config: None, spec, names, other_stem: None, gguf: None }
    }
}

/// The architecture that a config's `model_type` names.
pub(crate) fn of(fields: Fields<'_>) -> Result<&'static Architecture> {
    let known = || Vec::from_iter(ALL.iter().map(|architecture| architecture.name)).join(", ");
    let name = fields.get("model_type");
    let name = name.ok_or_else(|| fields.bad("model_type", format!("one of {}", known())))?;
    ALL.iter().copied().find(|architecture| name == architecture.name).ok_or_else(|| {
        ModelError::UnknownArchitecture { name: fields.show("model_type"), known: known() }
    })
}
