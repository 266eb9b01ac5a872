//! The numbers of the one forward pass that every architecture is a case of.

use laneway_device::{Heads, Shape};
use laneway_engine::Tokens;
use serde_json::Value;

use super::Fields;
use crate::error::Result;

// Each is far past any trained model, and keeps the size of all the weights within 64 bits.
const MOST_LAYERS: usize = 1 << 10;
const MOST_HEADS: usize = 1 << 10;
const WIDEST_HEAD: usize = 1 << 10;
const WIDEST: usize = 1 << 18;
const LARGEST_VOCABULARY: usize = 1 << 22;

/// Rope takes positions as f32, which counts exactly up to here.
const LONGEST_CONTEXT: usize = 1 << 24;

/// A stack of attention and feed-forward blocks, each after an RMS norm, with rotary positions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Decoder {
    pub(crate) shape: Shape,
    pub(crate) context: Tokens,
    /// Whether the embedding table is also the head.
    pub(crate) tied: bool,
    pub(crate) epsilon: f32,
    pub(crate) rope_base: f32,
    pub(crate) scales: Scales,
}

/// What the results of a pass are multiplied by.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scales {
    pub(crate) embedding: f32,
    pub(crate) attention: f32,
    /// For each block's output, before it joins the residual stream.
    pub(crate) residual: f32,
    pub(crate) logits: f32,
}

impl Decoder {
    /// Reads the fields that all architectures spell alike, with transformers' defaults.
    pub(crate) fn read(fields: Fields<'_>) -> Result<Self> {
        let width = fields.size("hidden_size", None, WIDEST)?;
        let shape = Shape {
            layers: fields.size("num_hidden_layers", None, MOST_LAYERS)?,
            width,
            inner: fields.size("intermediate_size", None, WIDEST)?,
            heads: heads(fields, width)?,
            experts: None,
            vocabulary: fields.size("vocab_size", None, LARGEST_VOCABULARY)?,
        };
        let context = fields.size("max_position_embeddings", Some(2048), LONGEST_CONTEXT)?;
        refuse_other_arithmetic(fields, context)?;
        let attention = (shape.heads.size as f32).sqrt().recip();
        Ok(Self {
            shape,
            context: Tokens::of(context),
            tied: fields.flag("tie_word_embeddings")?,
            epsilon: fields.factor("rms_norm_eps", 1e-6)?,
            rope_base: rope_base(fields)?,
            scales: Scales { embedding: 1.0, attention, residual: 1.0, logits: 1.0 },
        })
    }

    /// The angle per position of each pair of a head, rounded where transformers rounds it: an
    /// error in the last bit grows with the position.
    pub(crate) fn frequencies(&self) -> Vec<f32> {
        let size = self.shape.heads.size;
        let period = |exponent: f32| f64::from(self.rope_base).powf(exponent.into()) as f32;
        (0..size).step_by(2).map(|index| 1.0 / period(index as f32 / size as f32)).collect()
    }
}

fn heads(fields: Fields<'_>, width: usize) -> Result<Heads> {
    let query = fields.size("num_attention_heads", None, MOST_HEADS)?;
    let kv = fields.size("num_key_value_heads", Some(query), MOST_HEADS)?;
    if !query.is_multiple_of(kv) {
        let must_be = format!("a divisor of num_attention_heads, {query}");
        return Err(fields.bad("num_key_value_heads", must_be));
    }
    if fields.get("head_dim").is_none() && !width.is_multiple_of(2 * query) {
        let must_be = format!("an even multiple of num_attention_heads, {query}");
        return Err(fields.bad("hidden_size", must_be));
    }
    let size = fields.size("head_dim", Some(width / query), WIDEST_HEAD)?;
    if !size.is_multiple_of(2) {
        return Err(fields.bad("head_dim", "even"));
    }
    Ok(Heads { query, kv, size })
}

/// transformers 5 moved `rope_theta` into `rope_parameters`, which `rope_scaling` overrides.
fn rope_base(fields: Fields<'_>) -> Result<f32> {
    let mut base = fields.factor("rope_theta", 10_000.0)?;
    for group in ["rope_parameters", "rope_scaling"] {
        fields
            .only(group, |rope| rope.as_object().is_some_and(|rope| rope.iter().all(is_plain)))?;
        base = fields.factor(&format!("{group}.rope_theta"), base)?;
    }
    Ok(base)
}

fn is_plain((parameter, value): (&String, &Value)) -> bool {
    match parameter.as_str() {
        "rope_theta" => true,
        "rope_type" | "type" => value == "default",
        "factor" | "partial_rotary_factor" => value.is_null() || value == 1.0,
        _ => value.is_null(),
    }
}

/// Refuses each field that would change the answer if it were ignored.
fn refuse_other_arithmetic(fields: Fields<'_>, context: usize) -> Result<()> {
    let switches = [
        "attention_bias",
        "attn_logit_softcapping",
        "bias",
        "clip_qkv",
        "compression_config",
        "final_logit_softcapping",
        "mlp_bias",
        "quantization",
        "quantization_config",
        "rope_interleaved",
        "rope_traditional",
        "use_qk_norm",
    ];
    for switch in switches {
        fields.only(switch, |value| value == false)?;
    }
    fields.only("hidden_act", |name| name == "silu" || name == "swish")?;
    fields.only("is_causal", |value| value == true)?;
    fields.only("partial_rotary_factor", |share| share == 1.0)?;
    fields.only("position_embedding_type", |name| name == "rope")?;
    fields.only("layer_types", |types| each(types, |name| name == "full_attention"))?;
    fields.only("architectures", |names| each(names, |name| name.ends_with("ForCausalLM")))?;
    let unused = fields.get("use_sliding_window").is_some_and(|used| used == false);
    fields.only("sliding_window", |window| unused || window.as_u64() >= Some(context as u64))
}

fn each(list: &Value, holds: impl Fn(&str) -> bool) -> bool {
    list.as_array().is_some_and(|list| list.iter().all(|name| name.as_str().is_some_and(&holds)))
}
