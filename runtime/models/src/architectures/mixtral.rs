//! Mixtral: the plain decoder, with experts in every layer.

use super::{Architecture, llama};
use crate::checkpoint::Dialect;
use crate::config::decoder::{self, Window};
use crate::config::{Defaults, Fields, experts};
use crate::error::Result;
use crate::manifest::{ExpertNamer, ExpertTensors, Names};
use crate::spec::ModelSpec;

pub(super) const MIXTRAL: Architecture = Architecture {
    names: Names { experts: expert_tensors, ..Names::transformers("model.") },
    gguf: Some(Dialect { marker: Some("expert_count"), ..llama::GGUF }),
    ..Architecture::new("mixtral", spec)
};

const DEFAULTS: Defaults = &[
    ("num_key_value_heads", 8.0),
    ("max_position_embeddings", 131_072.0),
    ("rms_norm_eps", 1e-5),
    ("rope_theta", 1e6),
];

fn spec(fields: Fields<'_>) -> Result<ModelSpec> {
    let fields = fields.with_defaults(DEFAULTS);
    let options = decoder::Options { window: Window::Always, ..Default::default() };
    experts::add(fields, decoder::read(fields, options)?, experts::Options::MIXTRAL)
}

/// Names a layer's expert tensors. Published checkpoints have three tensors for each expert, and
/// transformers 5 fuses all of a layer's experts into two tensors.
fn expert_tensors(namer: ExpertNamer<'_>) -> ExpertTensors {
    let expert = |index| ["w1", "w3", "w2"].map(|name| format!("experts.{index}.{name}.weight"));
    let (published, renamed) = (namer.within("block_sparse_moe."), namer.within("mlp."));
    namer.best_of([
        published.apart("gate.weight", expert),
        renamed.fused("gate.weight", "experts.gate_up_proj", "experts.down_proj"),
    ])
}
