//! The keys that a JSON line may have, which are also a table's columns, and what becomes of others.

use serde_json::{Map, Value};

use super::text::{is_named, letters, quoted};

pub(super) const HEADER: &[&str] = &["laneway_trace", "block"];

/// The first three are required.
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

/// A key or a column that nothing reads.
pub(super) struct Stray<'a> {
    name: &'a str,
    /// The known name that it is most like, and how like it, from 0 to 1.
    nearest: (&'a str, f64),
}

impl<'a> Stray<'a> {
    pub(super) fn new(name: &'a str, known: &[&'a str]) -> Self {
        let plain = |key: &str| letters(key).take(40).collect::<String>();
        let likeness = |other| strsim::normalized_damerau_levenshtein(&plain(name), &plain(other));
        let alike = known.iter().map(|&other| (other, likeness(other)));
        Self {
            name,
            nearest: alike.max_by(|one, other| one.1.total_cmp(&other.1)).unwrap_or_default(),
        }
    }

    /// The known name that it is probably a slip for.
    pub(super) fn meant(&self) -> Option<&str> {
        (self.nearest.1 > 0.7).then_some(self.nearest.0)
    }

    /// What to say where it is an error.
    pub(super) fn remark(&self) -> String {
        format!("{} is not a key; the nearest is {}", quoted(self.name), self.nearest.0)
    }

    /// What to say where it is allowed.
    pub(super) fn note(&self) -> String {
        match self.meant() {
            Some(_) => self.remark(),
            None => format!("the key {} is not used", quoted(self.name)),
        }
    }
}

/// The keys of `object` that are none of `known`.
pub(super) fn strays<'a>(
    object: &'a Map<String, Value>,
    known: &'a [&'a str],
) -> impl Iterator<Item = Stray<'a>> {
    let is_known = |key: &str| known.contains(&key) || known.iter().any(|it| is_named(key, it));
    object.keys().filter(move |key| !is_known(key)).map(|key| Stray::new(key, known))
}
