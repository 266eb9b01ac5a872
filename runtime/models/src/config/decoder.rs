//! The numbers of the one forward pass that every architecture is a case of.

use laneway_core::Tokens;
use laneway_device::{ExpertShape, Heads, Shape};
use serde_json::Value;

use super::Fields;
use super::rope::Rope;
use crate::error::Result;

// Each is far past any trained model, and keeps the size of all the weights within 64 bits.
const MOST_LAYERS: usize = 1 << 10;
const MOST_HEADS: usize = 1 << 10;
const WIDEST_HEAD: usize = 1 << 10;
pub(crate) const WIDEST: usize = 1 << 18;
const MOST_EXPERTS: usize = 1 << 12;
const MOST_EXPERTS_IN_ALL: usize = 1 << 18;
const LARGEST_VOCABULARY: usize = 1 << 22;

/// Rope takes positions as f32, which counts exactly up to here.
pub(super) const LONGEST_CONTEXT: usize = 1 << 24;

/// A stack of attention and feed-forward blocks, each after an RMS norm, with rotary positions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Decoder {
    pub(crate) shape: Shape,
    pub(crate) context: Tokens,
    /// Whether the embedding table is also the head.
    pub(crate) tied: bool,
    pub(crate) epsilon: f32,
    /// Whether each query head and key head is normed, before rope.
    pub(crate) norms_heads: bool,
    pub(crate) rope: Rope,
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
        let is_off = fields.get("use_sliding_window").is_some_and(|used| used == false);
        Self::with_attention(fields, false, !is_off)
    }

    /// As [`read`](Self::read), for an architecture that has its own say in whether query and key
    /// heads are normed, and in whether `sliding_window` applies.
    pub(crate) fn with_attention(
        fields: Fields<'_>,
        norms_heads: bool,
        has_window: bool,
    ) -> Result<Self> {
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
        refuse_other_arithmetic(fields)?;
        for switch in ["qk_layer_norms", "use_qk_norm"] {
            fields.only(switch, |value| value == false || (norms_heads && value == true))?;
        }
        let covers_context = |span: &Value| span.as_u64() >= Some(context as u64);
        fields.only("attention_chunk_size", covers_context)?;
        fields.only("sliding_window", |window| !has_window || covers_context(window))?;
        let attention = (shape.heads.size as f32).sqrt().recip();
        Ok(Self {
            shape,
            context: Tokens::of(context),
            tied: fields.flag("tie_word_embeddings")?,
            epsilon: fields.factor("rms_norm_eps", 1e-6)?,
            norms_heads,
            rope: Rope::read(fields, context)?,
            scales: Scales { embedding: 1.0, attention, residual: 1.0, logits: 1.0 },
        })
    }

    /// Makes each feed-forward block a mixture of experts.
    pub(crate) fn with_experts(mut self, fields: Fields<'_>) -> Result<Self> {
        let count = fields.get("num_experts").map_or("num_local_experts", |_| "num_experts");
        let most = MOST_EXPERTS.min(MOST_EXPERTS_IN_ALL / self.shape.layers);
        let count = fields.size(count, None, most)?;
        let per_row = fields.size("num_experts_per_tok", None, count)?;
        for shared in ["shared_expert_intermediate_size", "shared_intermediate_size"] {
            fields.only(shared, |size| size == 0)?;
        }
        self.shape.experts = Some(ExpertShape { count, per_row });
        Ok(self)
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

/// Refuses each field that would change the answer if it were ignored.
fn refuse_other_arithmetic(fields: Fields<'_>) -> Result<()> {
    let switches = [
        "attention_bias",
        "attn_logit_softcapping",
        "bias",
        "clip_qkv",
        "compression_config",
        "dual_chunk_attention_config",
        "final_logit_softcapping",
        "mlp_bias",
        "qkv_bias",
        "quantization",
        "quantization_config",
        "rope_interleaved",
        "rope_traditional",
    ];
    for switch in switches {
        fields.only(switch, |value| value == false)?;
    }
    fields.only("hidden_act", |name| name == "silu" || name == "swish")?;
    fields.only("is_causal", |value| value == true)?;
    fields.only("partial_rotary_factor", |share| share == 1.0)?;
    fields.only("position_embedding_type", |name| name == "rope")?;
    fields.only("layer_types", |types| each(types, |name| name == "full_attention"))?;
    fields.only("architectures", |names| each(names, |name| name.ends_with("ForCausalLM")))
}

fn each(list: &Value, holds: impl Fn(&str) -> bool) -> bool {
    list.as_array().is_some_and(|list| list.iter().all(|name| name.as_str().is_some_and(&holds)))
}
