//! SentencePiece's tokenizers, as in Llama 2 and Mixtral: BPE merges the characters of a whole
//! text, with no splitting into words, and a character that has no token is spelt in bytes.

use std::cmp::Reverse;
use std::collections::HashSet;

use serde_json::{Value, json};

use super::Family;
use super::tokens::{Keys, Kind, Token};
use crate::error::{Result, at_most};

const SPACE: &str = "▁";

// A token's length is limited, because finding the merges takes a time that grows with the square
// of each token's length.
const LONGEST_PIECE: u64 = 256;
const MOST_MERGES: u64 = 1 << 20;

pub(super) fn family(keys: Keys<'_>, tokens: &[Token<'_>]) -> Result<Family> {
    let scores = keys.for_each_token("scores", tokens.len(), "a number", |score| {
        score.as_f64().or_else(|| score.as_str()?.parse().ok())
    })?;
    let unknown = keys.token("unknown_token_id", tokens)?;
    let unknown = unknown.filter(|token| token.kind == Kind::Control).map(|token| token.text);

    let prefix = json!({ "type": "Prepend", "prepend": SPACE });
    let prefix = keys.flag("add_space_prefix", true)?.then_some(prefix);
    let normalizers = Vec::from_iter(prefix.into_iter().chain([replace(" ", SPACE)]));
    let decoders =
        [replace(SPACE, " "), json!({ "type": "ByteFallback" }), json!({ "type": "Fuse" })];
    Ok(Family {
        normalizer: json!({ "type": "Sequence", "normalizers": normalizers }),
        pre_tokenizer: Value::Null,
        decoder: json!({ "type": "Sequence", "decoders": decoders }),
        model: json!({
            "merges": merges(tokens, &scores)?,
            "byte_fallback": true, "unk_token": unknown, "fuse_unk": true,
        }),
        starts: true,
    })
}

/// Derives BPE's merges: every pair of tokens that joins into a third, sorted so that the third
/// token's score is highest first.
///
/// Among equal scores SentencePiece merges the leftmost pair, so a run of spaces grows from its
/// start. Sorting the merge with the longer left half first has the same effect.
fn merges<'a>(tokens: &[Token<'a>], scores: &[f64]) -> Result<Vec<[&'a str; 2]>> {
    let pieces = tokens.iter().zip(scores).filter(|(token, _)| token.kind == Kind::Normal);
    let texts: HashSet<_> = pieces.clone().map(|(token, _)| token.text).collect();
    let mut merges = Vec::new();
    for (&Token { text, .. }, &score) in pieces {
        at_most(text.len() as u64, LONGEST_PIECE, "bytes in a token")?;
        let halves = text.char_indices().map(|(at, _)| <[_; 2]>::from(text.split_at(at)));
        let known = halves.filter(|halves| halves.iter().all(|half| texts.contains(half)));
        merges.extend(known.map(|halves| (score, halves)));
        at_most(merges.len() as u64, MOST_MERGES, "merges of tokens")?;
    }
    merges.sort_by_key(|(_, [left, _])| Reverse(left.len()));
    merges.sort_by(|(earlier, _), (later, _)| later.total_cmp(earlier));
    Ok(merges.into_iter().map(|(_, halves)| halves).collect())
}

fn replace(from: &str, to: &str) -> Value {
    json!({ "type": "Replace", "pattern": { "String": from }, "content": to })
}
