//! The known keys of a JSON trace, which are also the optional CSV columns, and the messages about
//! unknown ones.

use serde_json::{Map, Value};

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
];

/// A key or a column with an unknown name.
pub(super) struct UnknownKey<'a> {
    name: &'a str,
    /// The most similar known name, and its similarity from 0 to 1.
    nearest: (&'a str, f64),
}

impl<'a> UnknownKey<'a> {
    pub(super) fn new(name: &'a str, known: &[&'a str]) -> Self {
        let plain = |key: &str| letters(key).take(40).collect::<String>();
        let likeness = |other| strsim::normalized_damerau_levenshtein(&plain(name), &plain(other));
        let alike = known.iter().map(|&other| (other, likeness(other)));
        let nearest = alike.max_by(|one, other| one.1.total_cmp(&other.1)).unwrap_or_default();
        Self { name, nearest }
    }

    /// The known name that this is probably a misspelling of.
    pub(super) fn meant(&self) -> Option<&str> {
        (self.nearest.1 > 0.7).then_some(self.nearest.0)
    }

    /// The error message, for formats that don't allow unknown keys.
    pub(super) fn remark(&self) -> String {
        format!("{} is not a key; the nearest is {}", quoted(self.name), self.nearest.0)
    }

    /// The note to the user, for formats that allow unknown keys.
    pub(super) fn note(&self) -> String {
        match self.meant() {
            Some(_) => self.remark(),
            None => format!("the key {} is not used", quoted(self.name)),
        }
    }
}

/// The keys of `object` that are not in `known`.
pub(super) fn unknown_keys<'a>(
    object: &'a Map<String, Value>,
    known: &'a [&'a str],
) -> impl Iterator<Item = UnknownKey<'a>> {
    let is_known = |key: &str| known.contains(&key) || known.iter().any(|it| is_named(key, it));
    object.keys().filter(move |key| !is_known(key)).map(|key| UnknownKey::new(key, known))
}
