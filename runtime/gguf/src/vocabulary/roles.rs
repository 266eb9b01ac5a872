//! Finds the tokens that end an answer or structure a prompt, in files whose token types don't mark
//! them.
//!
//! A role is a job that a special token has, such as ending an answer. Converters often leave out
//! the metadata key that names a role's token, or give that token the type of ordinary text.
//! llama.cpp then recognises the token by its spelling. We must do the same, or answers would never
//! stop.

use super::tokens::{Keys, Kind, Token};

/// A token of one of these spellings ends an answer, whatever the file's metadata says.
const ENDS: [&str; 24] = [
    "</s>",
    "<EOT>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<eos>",
    "<turn|>",
    "<|calls|>",
    "<|call|>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|end|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|eot|>",
    "<|flush|>",
    "<|ifm|im_end|>",
    "<|im_end|>",
    "<|return|>",
    "<|tool_response>",
    "<｜end▁of▁sentence｜>",
    "[EOS]",
    "[EOT]",
    "[e~[",
    "_<EOT>",
];

/// The metadata key that holds the id of a role's token, and the spellings by which that token is
/// recognised if the key is missing.
type Role = (&'static str, &'static [&'static str]);

/// The roles that end an answer. The last three are for filling in the middle of a source file.
const ENDING: [Role; 6] = [
    ("eos_token_id", &[]),
    ("eot_token_id", &[]),
    ("eom_token_id", &[]),
    ("fim_pad_token_id", &["<PAD>", "<fim-pad>", "<fim_pad>", "<|fim_pad|>", "[PAD]"]),
    ("fim_rep_token_id", &["<REPO>", "<fim-repo>", "<reponame>", "<|fim_repo|>", "<|repo_name|>"]),
    ("fim_sep_token_id", &["<|file_sep|>"]),
];

/// The other fill-in-the-middle roles, which mark the prefix, the suffix and the middle.
const FILLING: [Role; 3] = [
    (
        "fim_pre_token_id",
        &["<PRE>", "▁<PRE>", "<fim-prefix>", "<fim_prefix>", "<|fim_prefix|>", "<｜fim▁begin｜>"],
    ),
    (
        "fim_suf_token_id",
        &["<SUF>", "▁<SUF>", "<fim-suffix>", "<fim_suffix>", "<|fim_suffix|>", "<｜fim▁hole｜>"],
    ),
    (
        "fim_mid_token_id",
        &["<MID>", "▁<MID>", "<fim-middle>", "<fim_middle>", "<|fim_middle|>", "<｜fim▁end｜>"],
    ),
];

/// The ids that end an answer, in no order and perhaps repeated.
pub(super) fn ends(keys: Keys<'_>, tokens: &[Token<'_>]) -> Vec<u32> {
    let named = ENDING.iter().filter_map(|(key, _)| match tokens {
        [] => u32::try_from(keys.get(key)?.as_u64()?).ok(),
        _ => Some(keys.token(key, tokens).ok()??.id),
    });
    named.chain(spelt_ends(tokens)).chain(spelt(keys, &ENDING, tokens)).collect()
}

/// Marks as a control token each token whose spelling shows that it has a role.
pub(super) fn mark_controls(keys: Keys<'_>, tokens: &mut [Token<'_>]) {
    let marked = [spelt_ends(tokens), spelt(keys, &ENDING, tokens), spelt(keys, &FILLING, tokens)];
    for id in marked.concat() {
        tokens[id as usize].kind = Kind::Control;
    }
}

fn spelt_ends(tokens: &[Token<'_>]) -> Vec<u32> {
    let found = Vec::from_iter(tokens.iter().filter(|token| ENDS.contains(&token.text)));
    let has = |texts: [&str; 2]| found.iter().any(|token| texts.contains(&token.text));
    let has_channels = has(["<|call|>", "<|calls|>"]) && has(["<|return|>", "<|flush|>"]);
    let is_end = |token: &Token<'_>| match token.text {
        // In Qwen's vocabulary `</s>` is an ordinary token, the HTML tag. llama.cpp stops at it,
        // but transformers doesn't, and neither do we.
        "</s>" => token.kind != Kind::Normal,
        // In a model whose answers have several channels, this token ends only one channel.
        "<|end|>" => !has_channels,
        _ => true,
    };
    found.iter().filter(|token| is_end(token)).map(|token| token.id).collect()
}

/// For each of `roles` whose key names no token, the first token with one of the role's spellings.
fn spelt(keys: Keys<'_>, roles: &[Role], tokens: &[Token<'_>]) -> Vec<u32> {
    let open = roles.iter().filter(|(key, _)| !matches!(keys.token(key, tokens), Ok(Some(_))));
    let holder = |(_, texts): &Role| tokens.iter().find(|token| texts.contains(&token.text));
    open.filter_map(holder).map(|token| token.id).collect()
}
