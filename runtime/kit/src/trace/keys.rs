//! The known keys of a JSON trace, which are also the optional CSV columns, and the messages about
//! unknown ones.

use super::text::{is_named, letters, quoted};

pub(super) const HEADER: &[&str] = &["laneway_trace", "block"];

/// The keys of a request's line. The first three are required.
pub(super) const REQUEST: &[&str] = &[
    "timestamp",
    "input_length",
    "output_length",
    "hash_ids",
    "max_tokens",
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
    "tool",
    "score_from",
    "name",
    "follows",
    "after_ms",
    "kept_tokens",
];

/// The known name that is most like `name`, and whether the two are so alike that `name` is
/// probably a misspelling of it.
pub(super) fn nearest<'a>(name: &str, known: &[&'a str]) -> (&'a str, bool) {
    let plain = |key: &str| letters(key).take(40).collect::<String>();
    let likeness = |other| strsim::normalized_damerau_levenshtein(&plain(name), &plain(other));
    let alike = known.iter().map(|&other| (other, likeness(other)));
    let (other, likeness) =
        alike.max_by(|one, other| one.1.total_cmp(&other.1)).unwrap_or_default();
    (other, likeness > 0.7)
}

pub(super) fn is_known(name: &str, known: &[&str]) -> bool {
    known.contains(&name) || known.iter().any(|it| is_named(name, it))
}

/// The message for a `key` that is none of the `known` ones.
pub(super) fn unknown(key: &str, known: &[&str]) -> String {
    format!("{} is not a key; the nearest is {}", quoted(key), nearest(key, known).0)
}
