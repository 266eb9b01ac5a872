//! IBM's Granite MoE: experts in every layer, and four constant multipliers.

use super::Architecture;
use crate::checkpoint::Dialect;
use crate::config::{Fields, decoder, experts};
use crate::error::Result;
use crate::manifest::{ExpertNamer, ExpertTensors, Names};
use crate::spec::{ModelSpec, Scales};

pub(super) const GRANITE_MOE: Architecture =
    Architecture { names: NAMES, gguf: Some(GGUF), ..Architecture::new("granitemoe", spec) };

pub(super) const NAMES: Names = Names { experts: expert_tensors, ..Names::transformers("model.") };

pub(super) const GGUF: Dialect = Dialect {
    keys: &[
        ("attention.scale", "attention_multiplier"),
        ("embedding_scale", "embedding_multiplier"),
        ("expert_shared_feed_forward_length", "shared_intermediate_size"),
        ("logit_scale", "logits_scaling"),
        ("residual_scale", "residual_multiplier"),
    ],
    interleaved_rope: true,
    ..Dialect::new("granitemoe")
};

fn spec(fields: Fields<'_>) -> Result<ModelSpec> {
    experts::add(fields, scaled_decoder(fields)?, experts::Options::MIXTRAL)
}

/// The dense decoder with Granite's multipliers.
pub(super) fn scaled_decoder(fields: Fields<'_>) -> Result<ModelSpec> {
    let mut spec = decoder::read(fields, decoder::Options::default())?;
    decoder::scale_scores(&mut spec, fields.factor("attention_multiplier", 1.0)?);
    spec.scales = Scales {
        embedding: fields.factor("embedding_multiplier", 1.0)?,
        residual: fields.factor("residual_multiplier", 1.0)?,
        logits: fields.factor("logits_scaling", 1.0)?.recip(),
    };
    Ok(spec)
}

/// Names a layer's expert tensors. One tensor holds every expert's gate and up matrices, and
/// another every down matrix. They have either their published names or those of transformers 5.
fn expert_tensors(namer: ExpertNamer<'_>) -> ExpertTensors {
    let namer = namer.within("block_sparse_moe.");
    namer.best_of([
        namer.fused("router.layer.weight", "input_linear.weight", "output_linear.weight"),
        namer.fused("router.weight", "experts.gate_up_proj", "experts.down_proj"),
    ])
}
