//! Reads the config of a hybrid decoder, in which most layers have a delta net for their mixer and
//! the others have gated attention.

use laneway_device::{DeltaHeads, Gate};
use serde_json::Value;

use super::decoder::{self, MOST_HEADS, MOST_LAYERS, WIDEST_HEAD, Window};
use super::{Fields, Rotation};
use crate::error::Result;
use crate::spec::{DeltaNet, Mixer, ModelSpec};

/// The most positions that a convolution spans, which is far past any trained model.
const MOST_TAPS: usize = 1 << 6;

const LAYER_TYPES: &str = "layer_types";
const DELTA_NET: &str = "linear_attention";

/// The field in which a multimodal config keeps its decoder's config.
pub(crate) const TEXT: &str = "text_config";

/// How one hybrid architecture differs from the others.
#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub(crate) rotation: Rotation,
    /// Whether any layer can have a dense feed-forward block.
    pub(crate) has_dense_layers: bool,
    /// Whether the architecture obeys `output_gate_type`. If not, its delta nets' gates are silu.
    pub(crate) reads_gate_type: bool,
}

pub(crate) fn read(fields: Fields<'_>, options: Options) -> Result<ModelSpec> {
    let attention = decoder::Options {
        head_norms: true,
        window: Window::IfOn,
        hybrid: Some(options),
        ..Default::default()
    };
    fields.only("attn_output_gate", |value| value == true)?;
    let (mut spec, delta_net) = (decoder::read(fields, attention)?, delta_net(fields, options)?);
    let attends = attention_layers(fields, spec.layers.len())?;
    for (layer, _) in spec.layers.iter_mut().zip(attends).filter(|(_, attends)| !attends) {
        layer.mixer = Mixer::DeltaNet(delta_net);
    }
    Ok(spec)
}

/// Reads a multimodal config, whose decoder's config is read by `text`.
pub(crate) fn read_nested(
    outer: Fields<'_>,
    text: fn(Fields<'_>) -> Result<ModelSpec>,
) -> Result<ModelSpec> {
    outer.only("quantization_config", |_| false)?;
    outer.only("quantization", |_| false)?;
    outer.only("architectures", |names| {
        let generates = |it: &str| it.ends_with("Generation") || it.ends_with("ForCausalLM");
        decoder::each(names, generates)
    })?;
    let mut spec = text(outer.within(TEXT)?)?;
    spec.tied |= outer.flag("tie_word_embeddings")?;
    Ok(spec)
}

/// Reads `field` as the number of positions that a convolution spans.
pub(crate) fn taps(fields: Fields<'_>, field: &str) -> Result<usize> {
    match fields.size(field, Some(4), MOST_TAPS)? {
        1 => Err(fields.bad(field, "at least 2")),
        taps => Ok(taps),
    }
}

fn delta_net(fields: Fields<'_>, options: Options) -> Result<DeltaNet> {
    const GATE: &str = "output_gate_type";
    let keys = fields.size("linear_num_key_heads", Some(16), MOST_HEADS)?;
    let values = fields.size("linear_num_value_heads", Some(32), MOST_HEADS)?;
    if !values.is_multiple_of(keys) {
        let must_be = format!("a divisor of linear_num_value_heads, {values}");
        return Err(fields.bad("linear_num_key_heads", must_be));
    }
    let key_size = fields.size("linear_key_head_dim", Some(128), WIDEST_HEAD)?;
    let value_size = fields.size("linear_value_head_dim", Some(128), WIDEST_HEAD)?;
    let is_sigmoid = |name: &Value| options.reads_gate_type && name == "sigmoid";
    fields.only(GATE, |name| name == "silu" || name == "swish" || is_sigmoid(name))?;
    Ok(DeltaNet {
        heads: DeltaHeads { keys, values, key_size, value_size, rotates: false },
        taps: taps(fields, "linear_conv_kernel_dim")?,
        gate: if fields.get(GATE).is_some_and(is_sigmoid) { Gate::Sigmoid } else { Gate::Silu },
    })
}

/// Whether each of the model's `layers` has attention. At least one must.
fn attention_layers(fields: Fields<'_>, layers: usize) -> Result<Vec<bool>> {
    const INTERVAL: &str = "full_attention_interval";
    let Some(types) = fields.get(LAYER_TYPES) else {
        let interval = fields.size(INTERVAL, Some(4), MOST_LAYERS)?;
        if interval > layers {
            let must_be = format!("at least {INTERVAL}, {interval}, so that a layer has attention");
            return Err(fields.bad("num_hidden_layers", must_be));
        }
        return Ok((1..=layers).map(|count| count.is_multiple_of(interval)).collect());
    };
    let is_known = |name: &str| [DELTA_NET, "full_attention", "indexed_attention"].contains(&name);
    fields.only(LAYER_TYPES, |types| decoder::each(types, is_known))?;
    let attends: Vec<_> =
        types.as_array().into_iter().flatten().map(|it| it != DELTA_NET).collect();
    if attends.len() != layers || !attends.contains(&true) {
        let must_be = format!("a list of {layers} layers' types, with attention in at least one");
        return Err(fields.bad(LAYER_TYPES, must_be));
    }
    Ok(attends)
}
