//! Adjusts a `tokenizer.json` by what the model folder's other files declare, such as added and
//! special tokens, in the same way as transformers 5.
//!
//! `add_bos_token` and `add_eos_token` are not read. transformers ignores them too if the folder
//! has a `tokenizer.json`, and lets that file's post-processor decide which tokens surround a text.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use tokenizers::normalizers::NFC;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{
    AddedToken, NormalizerWrapper, PreTokenizerWrapper, SplitDelimiterBehavior, Tokenizer,
};

type Object = Map<String, Value>;

const LISTED: &str = "added_tokens_decoder";
const EXTRA: &str = "extra_special_tokens";
const OLDER_EXTRA: &str = "additional_special_tokens";

const QWEN3_5: &str = "Qwen3_5Tokenizer";

/// How [`QWEN3_5`] cuts a text into words, whatever `tokenizer.json` says.
const QWEN3_5_WORDS: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}",
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

/// The JSON objects in the files that declare tokens. A missing file gives an empty object.
pub(crate) struct Declared<'a> {
    /// `tokenizer_config.json`.
    pub config: &'a Object,
    /// `special_tokens_map.json`.
    pub older_names: &'a Object,
    /// `added_tokens.json`.
    pub older_added: &'a Object,
    /// `config.json`.
    pub model: &'a Object,
}

impl Declared<'_> {
    /// Applies the declarations to `tokenizer`. Returns the text of each named token, such as
    /// `bos_token`, by name.
    pub fn apply(&self, tokenizer: &mut Tokenizer) -> tokenizers::Result<BTreeMap<String, String>> {
        self.set_splitting(tokenizer)?;
        tokenizer.set_encode_special_tokens(self.flag("split_special_tokens") == Some(true));

        let settings = self.settings();
        let mut named = self.default_names(tokenizer, &settings);
        named.extend(named_tokens(&settings));
        let extra = extra_tokens(&settings);
        let is_special =
            |text: &str| named.iter().map(|it| &it.1).chain(&extra).any(|it| it.content == text);
        let listed = self.listed(tokenizer, is_special)?;
        tokenizer.add_tokens(listed)?;

        // A named token that the tokenizer already has keeps its settings, except that it is marked
        // as special.
        let mut added = added_by_text(tokenizer);
        let mut missing = Vec::new();
        for (_, token) in &named {
            let known = added.entry(token.content.clone()).or_insert_with(|| token.clone());
            missing.push(known.clone().special(true));
        }
        missing.extend(extra.into_iter().filter(|token| !added.contains_key(&token.content)));
        tokenizer.add_tokens(missing)?;
        Ok(named.into_iter().map(|(name, token)| (name, token.content)).collect())
    }

    fn flag(&self, name: &str) -> Option<bool> {
        self.config.get(name)?.as_bool()
    }

    /// The name of the tokenizer class that transformers would load, without its `Fast` suffix.
    /// Some classes alter `tokenizer.json`. Returns `None` where transformers uses `tokenizer.json`
    /// unchanged.
    fn class(&self, tokenizer: &Tokenizer) -> Option<&str> {
        let files = [self.config, self.model];
        let named = files.into_iter().find_map(|file| file.get("tokenizer_class")?.as_str());
        let mut stages = tokenizer.get_pre_tokenizer().cloned();
        let is_byte_level = stages.as_mut().and_then(byte_level_prefix).is_some();
        let class = match self.model.get("model_type").and_then(Value::as_str) {
            // For these model types transformers ignores the class that is named.
            Some("granitemoe" | "granitemoeshared" | "mistral" | "mixtral") => return None,
            Some("qwen3_5" | "qwen3_5_moe" | "qwen3_5_moe_text" | "qwen4_exp") => QWEN3_5,
            Some("qwen3_5_text") => named.unwrap_or(QWEN3_5),
            _ => named?,
        };
        // Qwen3.5's class would garble a vocabulary that is not of bytes.
        if class == QWEN3_5 && !is_byte_level {
            return None;
        }
        // transformers leaves a byte-level tokenizer unchanged if it names Llama's class.
        Some(class.trim_end_matches("Fast"))
            .filter(|&it| !(is_byte_level && it == "LlamaTokenizer"))
    }

    /// Returns the entries of `tokenizer_config.json`, overridden by those of
    /// `special_tokens_map.json`. A config that is new enough to have `added_tokens_decoder` is not
    /// overridden.
    fn settings(&self) -> Object {
        let older = self.older_names.iter().filter(|_| !self.config.contains_key(LISTED));
        self.config.iter().chain(older).map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    /// The tokenizer class's default named tokens, for the names that `settings` doesn't mention.
    fn default_names(&self, tokenizer: &Tokenizer, settings: &Object) -> Vec<(String, AddedToken)> {
        const END: &str = "<|endoftext|>";
        let defaults: &[_] = match self.class(tokenizer) {
            Some("LlamaTokenizer") => &[("bos", "<s>"), ("eos", "</s>"), ("unk", "<unk>")],
            Some("GPT2Tokenizer") => &[("bos", END), ("eos", END), ("unk", END)],
            Some("Qwen2Tokenizer" | QWEN3_5) => &[("eos", END), ("unk", END), ("pad", END)],
            _ => &[],
        };
        let known = defaults.iter().filter(|(_, text)| tokenizer.token_to_id(text).is_some());
        let named =
            known.map(|&(role, text)| (format!("{role}_token"), AddedToken::from(text, true)));
        named.filter(|(name, _)| !settings.contains_key(name)).collect()
    }

    /// The added tokens that the files list with ids, in order of id. As in transformers, a token
    /// that the vocabulary lacks will get the next free id, and not the listed one.
    fn listed(
        &self,
        tokenizer: &Tokenizer,
        is_special: impl Fn(&str) -> bool,
    ) -> tokenizers::Result<Vec<AddedToken>> {
        let mut by_id = BTreeMap::new();
        if let Some(listed) = self.config.get(LISTED) {
            for (id, entry) in listed.as_object().ok_or(format!("{LISTED} is not an object"))? {
                let read = id.parse::<u64>().ok().zip(token(entry, entry["special"] == true));
                by_id.extend([
                    read.ok_or_else(|| format!("{LISTED}.{id} is not an id and a token"))?
                ]);
            }
        } else {
            let added = added_by_text(tokenizer);
            let new = self.older_added.iter().filter(|(text, _)| !added.contains_key(*text));
            by_id.extend(new.filter_map(|(text, id)| {
                Some((id.as_u64()?, AddedToken::from(text, is_special(text))))
            }));
        }
        Ok(by_id.into_values().collect())
    }

    /// Sets how the tokenizer cuts a text into words and whether it puts a space before it,
    /// according to its class and the config's `add_prefix_space` and `legacy`.
    fn set_splitting(&self, tokenizer: &mut Tokenizer) -> tokenizers::Result<()> {
        let wanted = self.flag("add_prefix_space");
        let mut stages = tokenizer.get_pre_tokenizer().cloned();
        match (self.class(tokenizer), stages.as_mut().and_then(byte_level_prefix)) {
            (Some("GPT2Tokenizer" | "Qwen2Tokenizer"), Some(prefix)) => {
                *prefix = wanted.unwrap_or(false);
            }
            (Some(QWEN3_5), _) => {
                let pattern = SplitPattern::Regex(QWEN3_5_WORDS.into());
                let words = Split::new(pattern, SplitDelimiterBehavior::Isolated, false)?;
                let bytes = ByteLevel::new(wanted.unwrap_or(false), true, false);
                tokenizer.with_normalizer(Some(NFC))?;
                stages = Some(Sequence::new(vec![words.into(), bytes.into()]).into());
            }
            (Some("LlamaTokenizer"), _) => {
                let scheme = match (wanted, self.flag("legacy")) {
                    (Some(false), _) => PrependScheme::Never,
                    // Legacy mode adds the space after each special token, as well as at the start.
                    (_, Some(true)) => PrependScheme::Always,
                    _ => PrependScheme::First,
                };
                tokenizer.with_normalizer(None::<NormalizerWrapper>)?;
                stages = Some(Metaspace::new('▁', scheme, false).into());
            }
            _ => {}
        }
        tokenizer.with_pre_tokenizer(stages);
        Ok(())
    }
}

/// Finds the `add_prefix_space` flag of the pre-tokenizer's byte-level stage, if it has one.
fn byte_level_prefix(stage: &mut PreTokenizerWrapper) -> Option<&mut bool> {
    match stage {
        PreTokenizerWrapper::ByteLevel(stage) => Some(&mut stage.add_prefix_space),
        PreTokenizerWrapper::Sequence(all) => all.as_mut().iter_mut().find_map(byte_level_prefix),
        _ => None,
    }
}

fn added_by_text(tokenizer: &Tokenizer) -> BTreeMap<String, AddedToken> {
    let added = tokenizer.get_added_tokens_decoder().into_values();
    added.map(|token| (token.content.clone(), token)).collect()
}

/// The special tokens that have names: every `*_token` setting, and the entries of
/// `extra_special_tokens` if that is an object.
fn named_tokens(settings: &Object) -> Vec<(String, AddedToken)> {
    const USUAL: [&str; 7] = ["bos", "eos", "unk", "sep", "pad", "cls", "mask"];
    let mut own = Vec::from_iter(settings.iter().filter(|(name, _)| name.ends_with("_token")));
    // Sort as transformers does, because the order decides which ids new tokens get.
    let rank = |name: &str| USUAL.iter().position(|role| name.strip_suffix("_token") == Some(role));
    own.sort_by_key(|(name, _)| rank(name).unwrap_or(USUAL.len()));
    let extra = settings.get(EXTRA).and_then(Value::as_object).into_iter().flatten();
    let all = own.into_iter().chain(extra);
    all.filter_map(|(name, entry)| Some((name.clone(), token(entry, true)?))).collect()
}

/// The special tokens that have no name, which the settings list in an array.
fn extra_tokens(settings: &Object) -> Vec<AddedToken> {
    let mut lists =
        [EXTRA, OLDER_EXTRA].into_iter().filter_map(|key| settings.get(key)?.as_array());
    let list = lists.find(|list| !list.is_empty()).into_iter().flatten();
    list.filter_map(|entry| token(entry, true)).collect()
}

/// Parses a token's entry: either its text, or an object with its text and its settings.
fn token(entry: &Value, special: bool) -> Option<AddedToken> {
    let text = entry.get("content").unwrap_or(entry).as_str()?;
    let token = AddedToken::from(text, special)
        .single_word(entry["single_word"] == true)
        .lstrip(entry["lstrip"] == true)
        .rstrip(entry["rstrip"] == true);
    Some(token.normalized(entry["normalized"].as_bool().unwrap_or(!special)))
}
