//! A GGUF file's metadata, translated to the config that transformers would have.

use laneway_gguf::{Gguf, Vocabulary};
use serde_json::{Value, json};

use super::NAMES;
use crate::Config;
use crate::config::{Fields, SamplingKeys};
use crate::error::{ModelError, Result};
use crate::json::Object;

const ARCHITECTURE: &str = "general.architecture";

/// Keys, less the architecture's name, and the config's field for each.
type Keys = &'static [(&'static str, &'static str)];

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

/// Keys that would change the answer, and the value of each that doesn't.
const NEUTRAL: [(&str, f64); 9] = [
    ("attention.clamp_kqv", 0.0),
    ("attention.max_alibi_bias", 0.0),
    ("attention.scale", 0.0),
    ("expert_gating_func", 1.0),
    ("expert_group_count", 1.0),
    ("expert_shared_feed_forward_length", 0.0),
    ("expert_weights_scale", 1.0),
    ("pooling_type", 0.0),
    ("rope.scaling.attn_factor", 1.0),
];

/// How the files of one `general.architecture` describe a model.
#[derive(Debug)]
pub(super) struct Dialect {
    name: &'static str,
    /// The `model_type` of a file without experts, and of one with them.
    model_types: [&'static str; 2],
    keys: Keys,
    /// Whether rope turns neighbours in a head together, for which the converter reorders the rows
    /// of the query and key matrices.
    pub(super) pairs_neighbours: bool,
}

const DIALECTS: &[Dialect] = &[
    Dialect {
        name: "granitemoe",
        model_types: ["granitemoe"; 2],
        keys: &[
            ("attention.scale", "attention_multiplier"),
            ("embedding_scale", "embedding_multiplier"),
            ("logit_scale", "logits_scaling"),
            ("residual_scale", "residual_multiplier"),
        ],
        pairs_neighbours: true,
    },
    Dialect { name: "llama", model_types: ["llama", "mixtral"], keys: &[], pairs_neighbours: true },
    Dialect {
        name: "qwen3moe",
        model_types: ["qwen3_moe"; 2],
        keys: &[("expert_feed_forward_length", "moe_intermediate_size")],
        pairs_neighbours: false,
    },
];

impl Dialect {
    pub(super) fn of(gguf: &Gguf) -> Result<&'static Self> {
        let metadata = Fields::new(gguf.metadata());
        let known = || Vec::from_iter(DIALECTS.iter().map(|dialect| dialect.name)).join(", ");
        let name = metadata.get(ARCHITECTURE);
        let name = name.ok_or_else(|| metadata.bad(ARCHITECTURE, format!("one of {}", known())))?;
        DIALECTS.iter().find(|dialect| name == dialect.name).ok_or_else(|| {
            ModelError::UnknownArchitecture { name: metadata.show(ARCHITECTURE), known: known() }
        })
    }

    pub(super) fn config(&self, gguf: &Gguf) -> Result<Config> {
        let metadata = Fields::new(gguf.metadata());
        let mut config = Config::new(self.fields(gguf)?).map_err(|error| self.by_key(error))?;
        // Granite's factor is 1 where transformers isn't told, but llama.cpp's is the usual one.
        if metadata.get(&self.key("attention.scale")).is_none() {
            config.decoder.scales.attention = (config.shape().heads.size as f32).sqrt().recip();
        }
        self.refuse_other_arithmetic(metadata, config.shape().heads.size)?;
        config.read_sampling(metadata, &SamplingKeys::GGUF)?;
        Ok(config)
    }

    fn fields(&self, gguf: &Gguf) -> Result<Object> {
        let metadata = Fields::new(gguf.metadata());
        let get = |key| metadata.get(&self.key(key));
        let tensor = |name| gguf.tensors().get(&format!("{name}.weight"));
        let missing = || ModelError::MissingTensor { name: format!("{}.weight", NAMES.embedding) };
        let vocabulary = tensor(NAMES.embedding).ok_or_else(missing)?.shape.first();
        let has_experts = get("expert_count").is_some_and(|count| count != 0);
        let derived = [
            ("model_type", json!(self.model_types[usize::from(has_experts)])),
            ("vocab_size", json!(vocabulary)),
            ("tie_word_embeddings", json!(tensor(NAMES.head).is_none())),
            ("eos_token_id", json!(Vocabulary::stop_tokens(gguf.metadata()))),
            ("norm_topk_prob", json!(true)),
            ("use_sliding_window", json!(true)),
            ("rope_scaling", self.rope_scaling(metadata)?),
        ];
        // A null for a key that is absent keeps out the defaults of transformers' architectures.
        let copied = self.keys().map(|&(key, field)| (field, json!(get(key))));
        Ok(copied.chain(derived).map(|(field, value)| (field.to_owned(), value)).collect())
    }

    /// A factor without a type is linear, and one of 0 is none. Llama 3's ramp is a tensor.
    fn rope_scaling(&self, metadata: Fields<'_>) -> Result<Value> {
        let kind = self.key("rope.scaling.type");
        metadata.only(&kind, |kind| kind == "linear" || kind == "none")?;
        let is_off = metadata.get(&kind).is_some_and(|kind| kind == "none");
        let keys = ["rope.scaling.factor", "rope.scale_linear"].map(|key| self.key(key));
        let given = keys.iter().find(|key| metadata.get(key).is_some_and(|factor| factor != 0.0));
        let factor = given.filter(|_| !is_off).map(|key| metadata.factor(key, 1.0)).transpose()?;
        Ok(factor.map(|factor| json!({ "rope_type": "linear", "factor": factor })).into())
    }

    fn refuse_other_arithmetic(&self, metadata: Fields<'_>, head_size: usize) -> Result<()> {
        let sizes = ["attention.value_length", "rope.dimension_count"];
        for (key, neutral) in NEUTRAL.into_iter().chain(sizes.map(|key| (key, head_size as f64))) {
            if !self.keys().any(|pair| pair.0 == key) {
                // For the experts' keys, llama.cpp takes 0 as unset.
                let unset = if key.starts_with("expert") { 0.0 } else { neutral };
                metadata.only(&self.key(key), |value| value == neutral || value == unset)?;
            }
        }
        metadata.only(&self.key("rope.dimension_sections"), |_| false)?;
        // In Granite's files, this switches rope off.
        metadata.only("granitemoe.rope.scaling.finetuned", |value| value == true)
    }

    /// Makes `error` name the file's key, not the field that we made of it.
    fn by_key(&self, mut error: ModelError) -> ModelError {
        if let ModelError::BadConfig { field, .. } | ModelError::Unsupported { field, .. } =
            &mut error
            && let Some((key, _)) = self.keys().find(|pair| pair.1 == field)
        {
            *field = self.key(key);
        }
        error
    }

    fn keys(&self) -> impl Iterator<Item = &(&'static str, &'static str)> {
        COMMON.iter().chain(self.keys)
    }

    fn key(&self, key: &str) -> String {
        format!("{}.{key}", self.name)
    }
}
