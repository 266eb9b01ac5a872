//! Reads and checks a model's config: its spec, its stop tokens and its recommended sampling.

pub(crate) mod decoder;
pub(crate) mod experts;
mod fields;
pub(crate) mod hybrid;
mod rope;
pub(crate) mod sampling;

use std::path::Path;

use laneway_core::{Sampling, TokenId, Tokens};
use laneway_gguf::Gguf;
use serde_json::Value;

pub(crate) use self::decoder::WIDEST;
pub(crate) use self::fields::{Defaults, Fields};
pub(crate) use self::rope::{Rope, Rotation};
use crate::architectures::{self, Architecture};
use crate::checkpoint::read_gguf_config;
use crate::error::{ModelError, Result};
use crate::json::{self, Object};
use crate::spec::{ModelSpec, Shape};
use crate::vision::Vision;

pub(crate) const CONFIG: &str = "config.json";
const GENERATION_CONFIG: &str = "generation_config.json";

/// The checked description of a model that Laneway can run.
///
/// ```
/// let json = r#"{
///     "model_type": "llama", "vocab_size": 256, "num_hidden_layers": 2, "hidden_size": 64,
///     "intermediate_size": 128, "num_attention_heads": 2, "sliding_window": 16
/// }"#;
/// let refusal = laneway_models::Config::parse(json).unwrap_err();
/// assert_eq!(refusal.to_string(), "the config has sliding_window = 16, which is not supported");
/// ```
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) architecture: &'static Architecture,
    pub(crate) spec: ModelSpec,
    pub(crate) vision: Option<Vision>,
    stop_tokens: Vec<TokenId>,
    pub(crate) sampling: Option<Sampling>,
}

impl Config {
    /// Reads a config file, a GGUF file's metadata, or a folder's `config.json` and any
    /// `generation_config.json`.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ModelError> {
        let path = path.as_ref();
        if Gguf::is_at(path) {
            return read_gguf_config(&Gguf::open(path)?.header);
        }
        if !path.is_dir() {
            return Self::new(&json::read(path)?);
        }
        let mut config = Self::new(&json::read(&path.join(CONFIG))?)?;
        let generation = path.join(GENERATION_CONFIG);
        if generation.exists() {
            let object = json::read(&generation)?;
            let fields = Fields::new(&object);
            config.sampling = add_stop_tokens(&mut config.stop_tokens, fields)
                .and_then(|()| sampling::read(fields, sampling::Format::GenerationConfig))
                .map_err(|error| ModelError::malformed(&generation, error))?;
        }
        Ok(config)
    }

    /// Parses the text of a `config.json`.
    pub fn parse(json: &str) -> Result<Self, ModelError> {
        Self::new(&json::parse(json, Path::new(CONFIG))?)
    }

    pub(crate) fn new(object: &Object) -> Result<Self> {
        let fields = Fields::new(object);
        let architecture = architectures::of(fields)?;
        let spec = (architecture.spec)(fields)?;
        let vision = Vision::read(fields, spec.width)?;
        let mut stop_tokens = Vec::new();
        add_stop_tokens(&mut stop_tokens, fields)?;
        if let Some(text) = architecture.text_config {
            add_stop_tokens(&mut stop_tokens, fields.within(text)?)?;
        }
        Ok(Self { architecture, spec, vision, stop_tokens, sampling: None })
    }

    /// The config's `model_type`.
    pub fn architecture(&self) -> &str {
        self.architecture.name
    }

    /// The model's sizes.
    #[doc(hidden)]
    pub fn shape(&self) -> Shape {
        self.spec.shape()
    }

    /// Whether the model is of a family whose GGUF files can have an `mmproj` file. Those are the
    /// ones that place a picture's rows by their coordinates.
    #[doc(hidden)]
    pub fn takes_mmproj(&self) -> bool {
        self.spec.has_coordinates()
    }

    /// If the model has an encoder of pictures, the side of the square of pixels that it makes one
    /// row of.
    #[doc(hidden)]
    pub fn picture_row_side(&self) -> Option<u32> {
        self.vision.map(|vision| vision.row_side() as u32)
    }

    /// The model's context length: the most tokens in a prompt and its answer together.
    pub fn context(&self) -> Tokens {
        self.spec.context
    }

    /// The ids that end an answer: every `eos_token_id` in a folder, or a GGUF file's end tokens.
    pub fn stop_tokens(&self) -> &[TokenId] {
        &self.stop_tokens
    }

    /// The sampling that `generation_config.json` or a GGUF file's metadata recommends, if any.
    pub fn sampling(&self) -> Option<&Sampling> {
        self.sampling.as_ref()
    }
}

/// Adds the ids in `eos_token_id` to `stop_tokens`. Some configs write -1 for "none", so an integer
/// that is not a token id is skipped.
fn add_stop_tokens(stop_tokens: &mut Vec<TokenId>, fields: Fields<'_>) -> Result<()> {
    const MOST: usize = 1024;
    let bad = || fields.bad("eos_token_id", format!("a token id or a list of at most {MOST}"));
    let listed = match fields.get("eos_token_id") {
        Some(Value::Array(ids)) if ids.len() <= MOST => ids,
        Some(id) => std::slice::from_ref(id),
        None => &[],
    };
    for id in listed {
        let id = TokenId::try_from(id.as_i64().ok_or_else(bad)?).ok();
        stop_tokens.extend(id.filter(|id| !stop_tokens.contains(id)));
    }
    Ok(())
}
