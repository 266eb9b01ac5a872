//! Reads the config fields that all architectures share, into the spec of a dense decoder.

use laneway_core::Tokens;
use laneway_device::Heads;
use serde_json::Value;

use super::{Fields, Rope, Rotation, hybrid};
use crate::error::Result;
use crate::spec::{Attention, Dense, FeedForward, LayerSpec, Mixer, ModelSpec, Scales};

// These limits are far past any trained model. They keep the size of all weights within 64 bits.
pub(crate) const MOST_LAYERS: usize = 1 << 10;
pub(crate) const MOST_HEADS: usize = 1 << 10;
pub(crate) const WIDEST_HEAD: usize = 1 << 10;
pub(crate) const WIDEST: usize = 1 << 18;
const LARGEST_VOCABULARY: usize = 1 << 22;

/// The limit on a context length. Rope computes with positions in f32, which holds whole numbers
/// exactly only up to 2^24.
pub(super) const LONGEST_CONTEXT: usize = 1 << 24;

/// How an architecture's attention differs from Llama's.
#[derive(Clone, Copy, Default)]
pub(crate) struct Options {
    /// Whether a bias is added to queries, keys and values.
    pub(crate) qkv_bias: bool,
    /// Whether each query head and key head is RMS-normed before rope.
    pub(crate) head_norms: bool,
    pub(crate) window: Window,
    /// Set by a hybrid architecture. Its attention is gated, and it reads `layer_types` itself.
    pub(crate) hybrid: Option<hybrid::Options>,
}

/// When an architecture applies its config's `sliding_window`. Windowed attention is not
/// implemented, so a window that applies is refused unless it covers the whole context.
#[derive(Clone, Copy, Default)]
pub(crate) enum Window {
    /// The sliding window applies unless `use_sliding_window` is false.
    #[default]
    UnlessOff,
    /// The sliding window applies only if `use_sliding_window` is true.
    IfOn,
    /// The sliding window applies whatever `use_sliding_window` says.
    Always,
}

/// Reads the spec of a decoder whose layers all have attention and a dense block. A missing field
/// gets transformers' default.
pub(crate) fn read(fields: Fields<'_>, options: Options) -> Result<ModelSpec> {
    let Options { qkv_bias, head_norms, window, hybrid } = options;
    let width = fields.size("hidden_size", None, WIDEST)?;
    let layers = fields.size("num_hidden_layers", None, MOST_LAYERS)?;
    // If experts will replace every dense block, the config need not give that block a width.
    let unused = hybrid.is_some_and(|it| !it.has_dense_layers).then_some(width);
    let dense = Dense { inner: fields.size("intermediate_size", unused, WIDEST)? };
    let heads = heads(fields, width)?;
    let vocabulary = fields.size("vocab_size", None, LARGEST_VOCABULARY)?;
    let positions = fields.size("max_position_embeddings", Some(2048), LONGEST_CONTEXT)?;
    let rotation = hybrid.map_or(Rotation::Whole, |it| it.rotation);
    let rope = Rope::read(fields, positions, rotation, heads.size)?;
    let context = rope.context(positions);
    refuse_other_arithmetic(fields, options)?;
    refuse_short_window(fields, window, context)?;
    let scale = default_scale(heads) * rope.score_factor();
    let gated = hybrid.is_some();
    let attention = Attention { heads, rope, scale, qkv_bias, head_norms, gated, indexer: None };
    let (mixer, feed_forward) = (Mixer::Attention(attention), FeedForward::Dense(dense));
    Ok(ModelSpec {
        width,
        vocabulary,
        context: Tokens::of(context),
        tied: fields.flag("tie_word_embeddings")?,
        epsilon: fields.factor("rms_norm_eps", 1e-6)?,
        scales: Scales { embedding: 1.0, residual: 1.0, logits: 1.0 },
        streams: None,
        hashes: Vec::new(),
        layers: vec![LayerSpec { ngrams: None, mixer, feed_forward }; layers],
    })
}

/// The factor on attention scores in an architecture that doesn't give its own.
pub(crate) fn default_scale(heads: Heads) -> f32 {
    (heads.size as f32).sqrt().recip()
}

/// Multiplies every layer's attention scores by `scale`, in place of the [`default_scale`].
pub(crate) fn scale_scores(spec: &mut ModelSpec, scale: f32) {
    for attention in spec.attentions_mut() {
        attention.scale = scale * attention.rope.score_factor();
    }
}

fn heads(fields: Fields<'_>, width: usize) -> Result<Heads> {
    let query = fields.size("num_attention_heads", None, MOST_HEADS)?;
    let kv = fields.size("num_key_value_heads", Some(query), MOST_HEADS)?;
    if !query.is_multiple_of(kv) {
        let must_be = format!("a divisor of num_attention_heads, {query}");
        return Err(fields.bad("num_key_value_heads", must_be));
    }
    if fields.number("head_dim", None).is_none() && !width.is_multiple_of(2 * query) {
        let must_be = format!("an even multiple of num_attention_heads, {query}");
        return Err(fields.bad("hidden_size", must_be));
    }
    let size = fields.size("head_dim", Some(width / query), WIDEST_HEAD)?;
    if !size.is_multiple_of(2) {
        return Err(fields.bad("head_dim", "even"));
    }
    Ok(Heads { query, kv, size })
}

fn refuse_short_window(fields: Fields<'_>, window: Window, context: usize) -> Result<()> {
    const SWITCH: &str = "use_sliding_window";
    let covers_context = |span: &Value| span.as_u64() >= Some(context as u64);
    fields.only("attention_chunk_size", covers_context)?;
    let applies = match window {
        Window::UnlessOff => fields.get(SWITCH).is_none_or(|used| used != false),
        Window::IfOn => fields.flag(SWITCH)?,
        Window::Always => true,
    };
    fields.only("sliding_window", |span| !applies || covers_context(span))?;
    // A config that leaves `sliding_window` out gets its architecture's default window.
    match fields.number("sliding_window", None) {
        Some(span) if applies && span < context as f64 => {
            fields.only(SWITCH, |used| used == false)?;
            let must_be = format!("null or at least {context}: windows are not supported");
            Err(fields.bad("sliding_window", format!("{must_be}, and the default is {span}")))
        }
        _ => Ok(()),
    }
}

/// Refuses each field that would change the answer if it were ignored.
fn refuse_other_arithmetic(fields: Fields<'_>, options: Options) -> Result<()> {
    for (switch, is_implemented) in [
        ("attention_bias", options.qkv_bias),
        ("qkv_bias", options.qkv_bias),
        ("qk_layer_norms", options.head_norms),
        ("use_qk_norm", options.head_norms),
    ] {
        fields.only(switch, |value| value == false || (is_implemented && value == true))?;
    }
    let switches = [
        "attn_logit_softcapping",
        "bias",
        "clip_qkv",
        "compression_config",
        "dual_chunk_attention_config",
        "final_logit_softcapping",
        "mlp_bias",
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
    fields.only("position_embedding_type", |name| name == "rope")?;
    if options.hybrid.is_none() {
        fields.only("partial_rotary_factor", |share| share == 1.0)?;
        fields.only("layer_types", |types| each(types, |name| name == "full_attention"))?;
    }
    fields.only("architectures", |names| each(names, |name| name.ends_with("ForCausalLM")))
}

/// Whether `list` is a list of texts, of each of which `holds` is true.
pub(super) fn each(list: &Value, holds: impl Fn(&str) -> bool) -> bool {
    list.as_array().is_some_and(|list| list.iter().all(|name| name.as_str().is_some_and(&holds)))
}
