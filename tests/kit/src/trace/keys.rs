//! The keys that a JSON line may have, and what becomes of others.

use serde_json::{Map, Value};

use super::text::{is_named, letters, quoted};

pub(super) const HEADER: &[&str] = &["laneway_trace", "block"];

pub(super) const REQUEST: &[&str] = &[
    "timestamp",
    "input_length",
    "output_length",
    "hash_ids",
    "arrival",
    "cancel_after_ms",
    "cancel_after_tokens",
    "tenant",
    "conversation",
    "variant",
    "priority",
    "first_token_target_ms",
    "per_token_target_ms",
    "timeout_ms",
    "labels",
    "pictures",
];

/// A key that nothing reads.
pub(super) struct Stray {
    /// What it is, and which known key it is most like.
    pub(super) remark: String,
    /// Whether it is so like that key as to be a slip.
    pub(super) is_near: bool,
}

/// The keys of `object` that are none of `known`.
pub(super) fn strays(object: &Map<String, Value>, known: &[&str]) -> impl Iterator<Item = Stray> {
    let is_known = |key: &str| known.contains(&key) || known.iter().any(|it| is_named(key, it));
    let plain = |key: &str| letters(key).take(40).collect::<String>();
    object.keys().filter(move |key| !is_known(key)).filter_map(move |key| {
        let likeness = |name| strsim::normalized_damerau_levenshtein(&plain(key), &plain(name));
        let alike = known.iter().map(|name| (likeness(name), name));
        let (likeness, name) = alike.max_by(|one, other| one.0.total_cmp(&other.0))?;
        let remark = format!("{} is not a key; the nearest is {name}", quoted(key));
        Some(Stray { remark, is_near: likeness > 0.7 })
    })
}
