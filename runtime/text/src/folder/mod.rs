//! Reads a tokenizer's and a picture processor's files from a Hugging Face model folder.

mod declared;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use laneway_core::unicode;
use laneway_pictures::Preprocessor;
use serde_json::{Map, Value};

use self::declared::Declared;
use crate::TextError;
use crate::templates::Sources;

const TOKENIZER: &str = "tokenizer.json";
const CONFIG: &str = "tokenizer_config.json";
const TOKEN_NAMES: &str = "special_tokens_map.json";
const ADDED_TOKENS: &str = "added_tokens.json";
const TEMPLATE: &str = "chat_template.jinja";
const OLDER_TEMPLATE: &str = "chat_template.json";
const PREPROCESSOR: &str = "preprocessor_config.json";
const PROCESSOR: &str = "processor_config.json";
const MODEL: &str = "config.json";
const DEFAULT: &str = "default";
const ENCODER: &str = "vision_config";

/// The files that are read from a folder. Only the first, `tokenizer.json`, is required.
pub(crate) const FILES: [&str; 8] = [
    TOKENIZER,
    CONFIG,
    TOKEN_NAMES,
    ADDED_TOKENS,
    TEMPLATE,
    OLDER_TEMPLATE,
    PREPROCESSOR,
    PROCESSOR,
];

/// The tokenizer, chat template and picture settings that a model folder holds.
pub(crate) struct Folder {
    pub tokenizer: tokenizers::Tokenizer,
    pub templates: Sources,
    /// The file that the default template came from, to name in errors.
    pub template_file: Option<PathBuf>,
    /// The text of each named token, such as `bos_token` and `eos_token`, by name.
    pub named_tokens: BTreeMap<String, String>,
    /// The picture preprocessor, or the error that a chat with pictures gets. Text works either
    /// way.
    pub preprocessor: Result<Preprocessor, TextError>,
}

impl Folder {
    /// Builds the equivalent of a folder that holds only this `tokenizer.json` and chat template.
    pub fn of_parts(
        json: &str,
        template: Option<&str>,
        named_tokens: BTreeMap<String, String>,
    ) -> Result<Self, TextError> {
        Ok(Self {
            tokenizer: json.trim_start_matches('\u{feff}').parse().map_err(TextError::tokenizer)?,
            templates: Sources { default: template.map(str::to_owned), with_tools: None },
            template_file: None,
            named_tokens,
            preprocessor: Err(TextError::TakesNoPictures),
        })
    }

    pub fn read(folder: &Path) -> Result<Self, TextError> {
        let path = folder.join(TOKENIZER);
        let json = read_text(&path)?.ok_or_else(|| fault(&path, "there is no such file"))?;
        let mut tokenizer = json.parse().map_err(|cause| fault(&path, cause))?;

        let config = read_object(&folder.join(CONFIG))?;
        // Errors are ignored here, because loading the model reports a missing or damaged config.
        let model = fs::read(folder.join(MODEL)).unwrap_or_default();
        let model: Map<_, _> = serde_json::from_str(&unicode::decode(&model)).unwrap_or_default();
        let declared = Declared {
            config: &config,
            older_names: &read_object(&folder.join(TOKEN_NAMES))?,
            older_added: &read_object(&folder.join(ADDED_TOKENS))?,
            model: &model,
        };
        let named_tokens =
            declared.apply(&mut tokenizer).map_err(|cause| fault(&folder.join(CONFIG), cause))?;

        let templates = [
            (read_text(&folder.join(TEMPLATE))?, TEMPLATE),
            (template(&read_object(&folder.join(OLDER_TEMPLATE))?, DEFAULT), OLDER_TEMPLATE),
            (template(&config, DEFAULT), CONFIG),
        ];
        let (default, template_file) =
            templates.into_iter().find_map(|(text, name)| Some((text?, folder.join(name)))).unzip();
        // A template in a file of its own replaces all of the config's.
        let is_in_config = template_file.as_ref().is_some_and(|file| file.ends_with(CONFIG));
        let with_tools = template(&config, "tool_use").filter(|_| is_in_config);
        let templates = Sources { default, with_tools };
        let preprocessor = preprocessor(folder, model.contains_key(ENCODER));
        Ok(Self { tokenizer, templates, template_file, named_tokens, preprocessor })
    }
}

fn preprocessor(folder: &Path, has_encoder: bool) -> Result<Preprocessor, TextError> {
    let [inner, outer] = [PREPROCESSOR, PROCESSOR].map(|name| read_object(&folder.join(name)));
    let found = Preprocessor::from_configs(&inner?, &outer?)
        .map_err(|cause| fault(folder, format!("in {PREPROCESSOR} or {PROCESSOR}, {cause}")))?;
    // A model with a vision encoder but no processor files was probably downloaded by a tool that
    // only needed text. In that case the error names the missing file.
    found.ok_or_else(|| match has_encoder {
        true => fault(
            folder,
            format!("pictures need the {PREPROCESSOR} of Idefics3's processor or Qwen's"),
        ),
        false => TextError::TakesNoPictures,
    })
}

/// The config's chat template called `name`. A config with only one has it under the default name.
fn template(config: &Map<String, Value>, name: &str) -> Option<String> {
    let template = match config.get("chat_template")? {
        Value::Array(named) => &named.iter().find(|entry| entry["name"] == name)?["template"],
        only => Some(only).filter(|_| name == DEFAULT)?,
    };
    template.as_str().map(str::to_owned)
}

fn read_object(path: &Path) -> Result<Map<String, Value>, TextError> {
    let Some(json) = read_text(path)? else { return Ok(Map::new()) };
    serde_json::from_str(&json).map_err(|cause| fault(path, cause))
}

/// The file's text without a byte order mark, or `None` if there is no such file.
fn read_text(path: &Path) -> Result<Option<String>, TextError> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text.strip_prefix('\u{feff}').unwrap_or(&text).to_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(fault(path, error)),
    }
}

pub(crate) fn fault(path: &Path, cause: impl ToString) -> TextError {
    TextError::File { path: path.to_owned(), cause: cause.to_string() }
}
