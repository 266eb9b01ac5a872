//! Translates a file's tokenizer to a Hugging Face `tokenizer.json`.

mod byte_level;
mod roles;
mod sentencepiece;
mod tokens;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use self::tokens::{Keys, Kind, Token};
use crate::Metadata;
use crate::error::{Flaw, Result, at_most};

/// The chat templates' variables for special tokens, each with the key that holds the token's id.
const NAMED: [(&str, &str); 4] = [
    ("bos_token", "bos_token_id"),
    ("eos_token", "eos_token_id"),
    ("unk_token", "unknown_token_id"),
    ("pad_token", "padding_token_id"),
];

/// The number of added tokens, which are matched whole before a text is split, and their total size
/// are limited, because searching a text for them takes memory that grows with their number and
/// their lengths.
const MOST_ADDED: u64 = 1 << 17;
const MOST_ADDED_BYTES: u64 = 1 << 21;

/// A file's tokenizer and chat template.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Vocabulary {
    /// The text of a `tokenizer.json`.
    pub tokenizer_json: String,
    /// The default chat template, in Jinja.
    pub chat_template: Option<String>,
    /// The spellings of `bos_token`, `eos_token` and the like.
    pub named_tokens: BTreeMap<String, String>,
}

/// The parts of `tokenizer.json` that differ between GPT-2's and SentencePiece's kinds of
/// tokenizer.
struct Family {
    normalizer: Value,
    pre_tokenizer: Value,
    decoder: Value,
    /// The `model` object of `tokenizer.json`, without its `type` and `vocab`.
    model: Value,
    /// Whether the start token (BOS) is put before a prompt, if the file has no `add_bos_token`
    /// key.
    starts: bool,
}

impl Vocabulary {
    /// Translates the `tokenizer.*` keys of `metadata`.
    pub fn new(metadata: &Metadata) -> Result<Self, Flaw> {
        let keys = Keys(metadata);
        let read = match keys.text("model")? {
            "gpt2" => byte_level::family,
            "llama" => sentencepiece::family,
            _ => return Err(keys.unsupported("model", "gpt2, llama".into())),
        };
        let mut tokens = keys.tokens()?;
        roles::mark_controls(keys, &mut tokens);
        let Family { normalizer, pre_tokenizer, decoder, mut model, starts } = read(keys, &tokens)?;

        let used = tokens.iter().filter(|token| token.kind != Kind::Unused);
        model["type"] = "BPE".into();
        model["vocab"] = used.map(|token| (token.text, token.id)).collect();
        let start = keys.token("bos_token_id", &tokens)?;
        let start = if keys.flag("add_bos_token", starts)? { start } else { None };
        let end = keys.token("eos_token_id", &tokens)?;
        let end = if keys.flag("add_eos_token", false)? { end } else { None };
        let mut tokenizer = json!({
            "version": "1.0",
            "added_tokens": added(&tokens)?,
            "normalizer": normalizer,
            "pre_tokenizer": pre_tokenizer,
            "post_processor": frame(start, end),
            "decoder": decoder,
        });
        tokenizer["model"] = model;

        let mut named_tokens = BTreeMap::new();
        for (name, key) in NAMED {
            named_tokens.extend(keys.token(key, &tokens)?.map(|x| (name.into(), x.text.into())));
        }
        let template = metadata.get("tokenizer.chat_template").and_then(Value::as_str);
        let chat_template = template.map(str::to_owned);
        Ok(Self { tokenizer_json: tokenizer.to_string(), chat_template, named_tokens })
    }

    /// The token ids that end an answer, sorted and without repeats. Works even if the tokenizer is
    /// not supported.
    pub fn stop_tokens(metadata: &Metadata) -> Vec<u32> {
        let keys = Keys(metadata);
        let mut ids = roles::ends(keys, &keys.tokens().unwrap_or_default());
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}

/// The `added_tokens` list: the tokens that are picked out of a text before the rest is split.
fn added(tokens: &[Token<'_>]) -> Result<Value> {
    let added = tokens.iter().filter(|token| matches!(token.kind, Kind::Control | Kind::Whole));
    let lengths = added.clone().map(|token| token.text.len() as u64);
    at_most(lengths.clone().count() as u64, MOST_ADDED, "added tokens")?;
    at_most(lengths.sum(), MOST_ADDED_BYTES, "bytes of added tokens")?;
    let entry = |token: &Token<'_>| {
        json!({
            "id": token.id, "content": token.text, "special": token.kind == Kind::Control,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    };
    Ok(added.map(entry).collect())
}

/// The post-processor that puts `start` before a text and `end` after it.
fn frame(start: Option<&Token<'_>>, end: Option<&Token<'_>>) -> Value {
    let named = [("start", start), ("end", end)];
    let [before, after] = named.map(|(name, token)| {
        token.map(|_| json!({ "SpecialToken": { "id": name, "type_id": 0 } }))
    });
    let around = |id| {
        let text = json!({ "Sequence": { "id": id, "type_id": 0 } });
        Vec::from_iter([before.clone(), Some(text), after.clone()].into_iter().flatten())
    };
    let entries = named.into_iter().filter_map(|(name, token)| {
        Some((name, json!({ "id": name, "ids": [token?.id], "tokens": [token?.text] })))
    });
    json!({
        "type": "TemplateProcessing",
        "single": around("A"),
        "pair": ([around("A"), around("B")].concat()),
        "special_tokens": entries.collect::<Value>(),
    })
}
