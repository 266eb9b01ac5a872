//! API keys: reading one from a request, and the key file that gives each key a tenant and a
//! highest priority.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue};
use laneway_core::unicode;
use parking_lot::RwLock;

use crate::{ApiError, Caller};

/// The length of the shortest key allowed, in bytes. A shorter word is more likely a column
/// heading, or a tenant's name in the wrong column.
const SHORTEST: usize = 8;

/// The hash of an API key. Hashes are compared in constant time, whatever the keys' lengths.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key(blake3::Hash);

impl Key {
    pub fn new(key: &[u8]) -> Self {
        Self(blake3::hash(key))
    }

    /// The keys in `Authorization: Bearer KEY`, as OpenAI's clients send it, and in `x-api-key`,
    /// as Anthropic's do.
    pub fn sent_in(headers: &HeaderMap) -> impl Iterator<Item = Self> {
        let header = |name: &str| headers.get(name).map(HeaderValue::as_bytes);
        let bearer = header("authorization").and_then(|header| {
            let (scheme, key) = header.split_at_checked("Bearer ".len())?;
            scheme.eq_ignore_ascii_case(b"Bearer ").then_some(key)
        });
        bearer.into_iter().chain(header("x-api-key")).map(|key| Self::new(key.trim_ascii()))
    }

    /// Refuses a request that doesn't send this key.
    pub fn check(self, headers: &HeaderMap) -> Result<(), ApiError> {
        look_up(headers, |key| (key == self).then_some(()))
    }
}

/// Returns what `find` gives for the first key in `headers` that it knows. Anthropic's clients fill
/// both headers from the environment, so one of the two may be meant for another server.
fn look_up<T>(headers: &HeaderMap, find: impl FnMut(Key) -> Option<T>) -> Result<T, ApiError> {
    let mut keys = Key::sent_in(headers).peekable();
    let fault = match keys.peek() {
        Some(_) => "the API key is wrong",
        None => "send the API key as `Authorization: Bearer KEY` or `x-api-key: KEY`",
    };
    keys.find_map(find).ok_or_else(|| ApiError::unauthorized(fault))
}

/// API keys, each with a tenant and a highest priority. Clones share them.
///
/// Each line of the file has a key, its tenant and optionally its highest priority, separated by
/// spaces or tabs. The priority defaults to 0. A word that begins with `#` starts a comment.
///
/// ```
/// use laneway_server::{Keys, KeysError, Server};
///
/// fn with_keys(server: Server) -> Result<Server, KeysError> {
///     let keys = Keys::parse("sk-3f9a1c07e2b8 acme 10\nsk-77d0b5e41a6c trial")?;
///     Ok(server.identify(move |request| keys.identify(request)))
/// }
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Keys({})", _0.read().len())]
pub struct Keys(Arc<RwLock<HashMap<Key, Caller>>>);

/// Why a file of keys is invalid. Messages never quote the file, because any word in it may be a
/// key.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KeysError {
    /// The file can't be read.
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    /// One line is invalid.
    #[error("line {line}: {fault}")]
    Line {
        /// The line's number, counted from 1.
        line: usize,
        /// What is wrong with the line.
        fault: String,
    },
    /// No line has a key, so nobody could be served.
    #[error("there are no keys: write one on each line, as `KEY TENANT HIGHEST_PRIORITY`")]
    Empty,
}

impl Keys {
    /// Reads a file of keys.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, KeysError> {
        Self::parse(&unicode::decode(&fs::read(path)?))
    }

    /// Parses the text of a file of keys.
    pub fn parse(text: &str) -> Result<Self, KeysError> {
        let (mut callers, mut lines) = (HashMap::new(), HashMap::new());
        for (text, line) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            let words = text.split_whitespace().take_while(|word| !word.starts_with('#'));
            let words: Vec<_> = words.collect();
            if words.is_empty() {
                continue;
            }
            let at_line = |fault| KeysError::Line { line, fault };
            let (key, caller) = entry(&words).map_err(at_line)?;
            if let Some(first) = lines.insert(key, line) {
                return Err(at_line(format!("its key is on line {first} too")));
            }
            callers.insert(key, caller);
        }
        if callers.is_empty() {
            return Err(KeysError::Empty);
        }
        Ok(Self(Arc::new(RwLock::new(callers))))
    }

    /// Returns the caller that owns the key in `request`, or a 401. Use it as the hook for
    /// [`Server::identify`](crate::Server::identify).
    pub fn identify(&self, request: &Parts) -> Result<Caller, ApiError> {
        look_up(&request.headers, |key| self.0.read().get(&key).cloned())
    }

    /// Replaces the keys with those of `new`, in every clone. Requests already in progress
    /// continue.
    pub fn replace(&self, new: &Self) {
        let callers = new.0.read().clone();
        *self.0.write() = callers;
    }
}

/// Parses the words of one line into a key and its caller, or says what is wrong with them.
fn entry(words: &[&str]) -> Result<(Key, Caller), String> {
    // With `KEY, TENANT`, the comma would become part of the key.
    let has_separator = words.iter().any(|word| word.ends_with([',', ';', ':']));
    let (key, tenant, highest) = match *words {
        [key, tenant] if !has_separator => (key, tenant, "0"),
        [key, tenant, highest] if !has_separator => (key, tenant, highest),
        _ => {
            let form = "`KEY TENANT` or `KEY TENANT HIGHEST_PRIORITY`";
            return Err(format!("it must be {form}, with only spaces between the words"));
        }
    };
    if words.iter().any(|word| word.starts_with(['"', '\''])) {
        return Err("write its words without quotes".into());
    }
    if key.len() < SHORTEST || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("the first word is the key: {SHORTEST} or more ASCII characters"));
    }
    if tenant.contains(char::REPLACEMENT_CHARACTER) {
        return Err("the tenant's name is not UTF-8".into());
    }
    if words.len() == 2 && tenant.parse::<i8>().is_ok() {
        return Err("the second word is the tenant, but looks like a priority: give both".into());
    }
    let highest = highest.parse().map_err(|_| "the highest priority must be a whole number")?;
    Ok((Key::new(key.as_bytes()), Caller::new().tenant(tenant).highest_priority(highest)))
}
