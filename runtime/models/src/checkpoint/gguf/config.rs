//! Translates a GGUF file's metadata to the config that transformers would have.

use std::collections::BTreeSet;

use laneway_gguf::{Header, Vocabulary};
use serde_json::{Value, json};

use super::hybrid::{Described, Generation};
use super::layout::NAMES;
use crate::config::{Fields, decoder, sampling};
use crate::error::{ModelError, Result};
use crate::json::Object;
use crate::{Config, architectures};

const ARCHITECTURE: &str = "general.architecture";

/// Metadata keys without the architecture's prefix, each with the config field that it becomes.
pub(super) type Keys = &'static [(&'static str, &'static str)];

const COMMON: Keys = &[
    ("block_count", "num_hidden_layers"),
    ("context_length", "max_position_embeddings"),
    ("embedding_length", "hidden_size"),
    ("feed_forward_length", "intermediate_size"),
    ("attention.head_count", "num_attention_heads"),
    ("attention.head_count_kv", "num_key_value_heads"),
    ("attention.key_length", "head_dim"),
    ("attention.layer_norm_rms_epsilon", "rms_norm_eps"),
    ("attention.sliding_window", "sliding_window"),
    ("attention.causal", "is_causal"),
    ("rope.freq_base", "rope_theta"),
    ("expert_count", "num_local_experts"),
    ("expert_used_count", "num_experts_per_tok"),
];

/// The GGUF keys that become fields of `rope_scaling` for YaRN. The first key, the factor, is used
/// for linear scaling too.
const YARN: Keys = &[
    ("rope.scaling.factor", "factor"),
    ("rope.scaling.original_context_length", "original_max_position_embeddings"),
    ("rope.scaling.yarn_attn_factor", "attention_factor"),
    ("rope.scaling.yarn_beta_fast", "beta_fast"),
    ("rope.scaling.yarn_beta_slow", "beta_slow"),
    ("rope.scaling.yarn_truncate", "truncate"),
];

/// Keys that would change the model's arithmetic, each with the value at which it has no effect. A
/// file with any other value is refused, unless its architecture's `Dialect` reads the key.
const NEUTRAL: [(&str, f64); 11] = [
    ("attention.clamp_kqv", 0.0),
    ("attention.max_alibi_bias", 0.0),
    ("attention.scale", 0.0),
    ("expert_gating_func", 1.0),
    ("expert_group_count", 1.0),
    ("expert_shared_feed_forward_length", 0.0),
    ("expert_weights_scale", 1.0),
    ("pooling_type", 0.0),
    ("rope.scaling.attn_factor", 1.0),
    ("rope.scaling.yarn_ext_factor", 1.0),
    ("rope.scaling.yarn_log_multiplier", 0.0),
];

/// The config of the model in a GGUF file.
pub(crate) fn read(header: &Header) -> Result<Config> {
    let metadata = Fields::new(&header.metadata);
    let (model_type, dialect) = Dialect::of(metadata)?;
    let fields = dialect.fields(model_type, header)?;
    let mut config = Config::new(&fields).map_err(|error| dialect.by_key(error))?;
    Described { metadata, dialect }.read_hash(&mut config.spec)?;
    let heads = config.spec.attention().heads;
    // If Granite has no attention multiplier, transformers scales its scores by 1, but llama.cpp
    // uses the usual scale. A GGUF file follows llama.cpp.
    if metadata.get(&dialect.key("attention.scale")).is_none() {
        decoder::scale_scores(&mut config.spec, decoder::default_scale(heads));
    }
    dialect.refuse_other_arithmetic(metadata, heads.size)?;
    config.sampling = sampling::read(metadata, sampling::Format::Gguf)?;
    Ok(config)
}

/// How GGUF files describe the models of one architecture.
#[derive(Debug)]
pub(crate) struct Dialect {
    /// The file's `general.architecture`.
    pub(crate) name: &'static str,
    /// Where two architectures share a `name`: a key that is nonzero only in this one's files.
    pub(crate) marker: Option<&'static str>,
    /// The architecture's own keys, besides the [`COMMON`] ones.
    pub(crate) keys: Keys,
    /// Whether llama.cpp's converter reorders the rows of the query and key matrices, because
    /// llama.cpp's rope for this architecture pairs a head's neighbouring numbers rather than its
    /// two halves.
    pub(crate) interleaved_rope: bool,
    /// The value of `norm_topk_prob`, which llama.cpp fixes by architecture and doesn't store.
    pub(crate) renormalises: bool,
    /// Set for a hybrid model, which has more keys and other names for some tensors.
    pub(crate) hybrid: Option<Generation>,
}

impl Dialect {
    pub(crate) const fn new(name: &'static str) -> Self {
        Self {
            name,
            marker: None,
            keys: &[],
            interleaved_rope: false,
            renormalises: true,
            hybrid: None,
        }
    }

    /// The dialect of a hybrid mixture of experts with a shared expert.
    pub(crate) const fn hybrid_mixture(name: &'static str, generation: Generation) -> Self {
        let keys = &[
            ("expert_feed_forward_length", "moe_intermediate_size"),
            ("expert_shared_feed_forward_length", "shared_expert_intermediate_size"),
        ];
        Self { keys, hybrid: Some(generation), ..Self::new(name) }
    }

    /// The `model_type` that a GGUF file corresponds to, and that architecture's dialect.
    fn of(metadata: Fields<'_>) -> Result<(&'static str, &'static Self)> {
        let all = || architectures::ALL.iter().filter_map(|x| Some((x.name, x.gguf.as_ref()?)));
        let names = BTreeSet::from_iter(all().map(|(_, dialect)| dialect.name));
        let known = Vec::from_iter(names).join(", ");
        let name = metadata.get(ARCHITECTURE);
        let name = name.ok_or_else(|| metadata.bad(ARCHITECTURE, format!("one of {known}")))?;
        let fitting = all().filter(|(_, dialect)| {
            let is_set = |key| metadata.get(&dialect.key(key)).is_some_and(|value| value != 0);
            name == dialect.name && dialect.marker.is_none_or(is_set)
        });
        let best = fitting.max_by_key(|(_, dialect)| dialect.marker.is_some());
        best.ok_or(ModelError::UnknownArchitecture { name: metadata.show(ARCHITECTURE), known })
    }

    /// The fields that the model's `config.json` would have.
    fn fields(&self, model_type: &str, header: &Header) -> Result<Object> {
        let metadata = Fields::new(&header.metadata);
        let tensor = |name| header.tensors.get(&format!("{name}.weight"));
        let missing = || ModelError::MissingTensor { name: format!("{}.weight", NAMES.embedding) };
        let vocabulary = tensor(NAMES.embedding).ok_or_else(missing)?.shape.first();
        // No key says which layers of a mixture are dense, but their tensors do.
        let dense = header.tensors.keys().filter_map(|name| {
            name.strip_prefix("blk.")?.strip_suffix(".ffn_down.weight")?.parse::<u64>().ok()
        });
        let derived = [
            ("model_type", json!(model_type)),
            ("vocab_size", json!(vocabulary)),
            ("tie_word_embeddings", json!(tensor(NAMES.head).is_none())),
            ("eos_token_id", json!(Vocabulary::stop_tokens(&header.metadata))),
            ("mlp_only_layers", dense.collect()),
            ("norm_topk_prob", json!(self.renormalises)),
            ("use_sliding_window", json!(true)),
            ("rope_scaling", self.rope_scaling(metadata)?),
        ];
        // The keys for the experts' widths are optional, since the tensors' shapes give them too.
        let inputs_of = |suffix: &str| {
            let (_, tensor) = header.tensors.iter().find(|(name, _)| name.ends_with(suffix))?;
            tensor.shape.last()
        };
        // An absent key becomes a null, so that transformers' default doesn't apply. The exceptions
        // are the two keys for the experts' widths.
        let value = |key| match (metadata.get(&self.key(key)), key) {
            (None, "expert_feed_forward_length") => json!(inputs_of(".ffn_down_exps.weight")),
            (None, "expert_shared_feed_forward_length") => {
                json!(inputs_of(".ffn_down_shexp.weight"))
            }
            (given, _) => json!(given),
        };
        let copied = self.keys().map(|&(key, field)| (field, value(key)));
        let mut fields =
            copied.chain(derived).map(|(field, value)| (field.into(), value)).collect();
        if let Some(generation) = self.hybrid {
            generation.complete(Described { metadata, dialect: self }, &mut fields)?;
        }
        Ok(fields)
    }

    /// The config's `rope_scaling`. As in llama.cpp, a factor without a type is linear, and a
    /// factor of 0 means no scaling. Llama 3's scaling has no keys: the file stores it as a tensor.
    fn rope_scaling(&self, metadata: Fields<'_>) -> Result<Value> {
        let type_key = self.key("rope.scaling.type");
        metadata.only(&type_key, |kind| kind == "linear" || kind == "none" || kind == "yarn")?;
        let kind = metadata.get(&type_key).and_then(Value::as_str).unwrap_or("linear");
        let keys = ["rope.scaling.factor", "rope.scale_linear"].map(|key| self.key(key));
        let given = keys.iter().find(|key| metadata.get(key).is_some_and(|factor| factor != 0.0));
        let Some(factor_key) = given.filter(|_| kind != "none") else { return Ok(Value::Null) };
        let mut scaling = json!({ "rope_type": kind, "factor": metadata.factor(factor_key, 1.0)? });
        if kind == "yarn" {
            // llama.cpp's converter stores either of two config fields under this key.
            // `attention_factor` replaces YaRN's default factor, and `attn_factor` multiplies it.
            // A value above 1 is taken as `attention_factor`. Any other value is refused, because
            // it could be either field, and the wrong choice would change the answer.
            let key = self.key("rope.scaling.yarn_attn_factor");
            metadata.only(&key, |value| value.as_f64() > Some(1.0))?;
            for (key, field) in &YARN[1..] {
                scaling[field] = json!(metadata.get(&self.key(key)));
            }
        }
        Ok(scaling)
    }

    fn refuse_other_arithmetic(&self, metadata: Fields<'_>, head_size: usize) -> Result<()> {
        let reads = |key| self.keys().any(|pair| pair.0 == key);
        let sizes = ["attention.value_length", "rope.dimension_count"];
        for (key, neutral) in NEUTRAL.into_iter().chain(sizes.map(|key| (key, head_size as f64))) {
            if !reads(key) {
                // For the experts' keys, llama.cpp takes 0 as unset.
                let unset = if key.starts_with("expert") { 0.0 } else { neutral };
                metadata.only(&self.key(key), |value| value == neutral || value == unset)?;
            }
        }
        let sections = "rope.dimension_sections";
        metadata.only(&self.key(sections), |_| reads(sections))?;
        // With this key, the matrices are stored rotated, and their inputs must be rotated too.
        metadata.only("prism.hadamard.version", |_| false)?;
        // In Granite's files, a false value for this key switches rope off.
        metadata.only("granitemoe.rope.scaling.finetuned", |value| value == true)
    }

    /// Makes `error` name the file's key, rather than the config field that the key became.
    fn by_key(&self, mut error: ModelError) -> ModelError {
        if let ModelError::BadConfig { field, .. } | ModelError::Unsupported { field, .. } =
            &mut error
            && let Some((key, _)) =
                self.keys().chain(YARN).find(|pair| Some(pair.1) == field.rsplit('.').next())
        {
            *field = self.key(key);
        }
        error
    }

    fn keys(&self) -> impl Iterator<Item = &'static (&'static str, &'static str)> {
        let hybrid = self.hybrid.into_iter().flat_map(Generation::keys).copied().flatten();
        COMMON.iter().chain(self.keys).chain(hybrid)
    }

    pub(super) fn key(&self, key: &str) -> String {
        format!("{}.{key}", self.name)
    }
}
