//! Tokenizers in GPT-2's style: regular expressions, called patterns, cut a text into words, and
//! BPE merges each word's bytes.
//!
//! A file doesn't hold its patterns, but only names them in `tokenizer.ggml.pre`. The patterns here
//! are from each model's own `tokenizer.json`, and the names are llama.cpp's.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::Family;
use super::tokens::{Keys, Kind, Token};
use crate::error::Result;

struct Splitter {
    names: &'static [&'static str],
    /// The regular expressions, applied in order: each cuts the fragments from the previous one
    /// further.
    patterns: &'static [&'static str],
    /// Whether a word that is in the vocabulary becomes that token without merging. Models that do
    /// this also put a start token before a prompt by default.
    whole_words: bool,
    /// Whether text is first put in Unicode's composed form, NFC.
    composes: bool,
}

const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

const LLAMA3: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const QWEN2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

/// As [`QWEN2`], except that a combining mark belongs to its word.
const QWEN35: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}",
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const PLAIN: Splitter =
    Splitter { names: &["gpt-2"], patterns: &[GPT2], whole_words: false, composes: false };

const SPLITTERS: [Splitter; 7] = [
    PLAIN,
    Splitter { names: &["refact", "smollm", "starcoder"], patterns: &[r"\p{N}", GPT2], ..PLAIN },
    Splitter {
        names: &["llama-bpe", "llama-v3", "llama3"],
        patterns: &[LLAMA3],
        whole_words: true,
        ..PLAIN
    },
    Splitter { names: &["dbrx", "smaug-bpe"], patterns: &[LLAMA3], ..PLAIN },
    Splitter { names: &["deepseek-r1-qwen", "qwen2"], patterns: &[QWEN2], composes: true, ..PLAIN },
    Splitter { names: &["qwen35"], patterns: &[QWEN35], composes: true, ..PLAIN },
    Splitter { names: &["tekken"], patterns: &[TEKKEN], whole_words: true, ..PLAIN },
];

pub(super) fn family(keys: Keys<'_>, tokens: &[Token<'_>]) -> Result<Family> {
    let known = || SPLITTERS.map(|splitter| splitter.names).concat().join(", ");
    // A missing name is an error, because guessing the patterns would silently worsen answers.
    let name = keys.text("pre").map_err(|_| keys.bad("pre", &format!("one of {}", known())))?;
    let splitter = SPLITTERS.iter().find(|splitter| splitter.names.contains(&name));
    let splitter = splitter.ok_or_else(|| keys.unsupported("pre", known()))?;

    let used = tokens.iter().filter(|token| token.kind != Kind::Unused);
    let texts: HashSet<_> = used.map(|token| token.text).collect();
    let merges = keys.list("merges", "two tokens that join into a third", |merge| {
        let (left, right) = merge.as_str()?.split_once(' ')?;
        let all = [left, right, &[left, right].concat()].map(|text| texts.contains(text));
        (all == [true; 3]).then_some([left, right])
    })?;

    let bytes = json!({
        "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false,
    });
    let stages = splitter.patterns.iter().copied().map(split).chain([bytes.clone()]);
    Ok(Family {
        normalizer: splitter.composes.then(|| json!({ "type": "NFC" })).into(),
        pre_tokenizer: json!({ "type": "Sequence", "pretokenizers": Vec::from_iter(stages) }),
        decoder: bytes,
        model: json!({ "merges": merges, "ignore_merges": splitter.whole_words }),
        starts: splitter.whole_words,
    })
}

fn split(pattern: &str) -> Value {
    json!({
        "type": "Split", "pattern": { "Regex": pattern }, "behavior": "Isolated", "invert": false,
    })
}
