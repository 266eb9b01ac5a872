//! The `tokenizer.ggml.*` keys, and the tokens that they list.

use serde_json::Value;

use crate::Metadata;
use crate::error::{Flaw, Result, brief};

/// The limit on a token's text, in bytes.
const LONGEST_TOKEN: usize = 1 << 12;

pub(super) struct Token<'a> {
    pub(super) id: u32,
    pub(super) text: &'a str,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// An ordinary token, which BPE's merges produce.
    Normal,
    /// A special token, which structures a prompt and is not shown as text.
    Control,
    /// A user-defined token: ordinary text that is never split.
    Whole,
    /// A placeholder that pads the vocabulary to the model's size, and never comes from a text.
    Unused,
    /// Stands for one byte of a character that has no token.
    Byte,
}

/// A file's metadata, looked up by keys without their `tokenizer.ggml.` prefix.
#[derive(Clone, Copy)]
pub(super) struct Keys<'a>(pub(super) &'a Metadata);

impl<'a> Keys<'a> {
    pub(super) fn get(self, key: &str) -> Option<&'a Value> {
        self.0.get(&in_full(key))
    }

    pub(super) fn text(self, key: &str) -> Result<&'a str> {
        self.get(key).and_then(Value::as_str).ok_or_else(|| self.bad(key, "a string"))
    }

    pub(super) fn flag(self, key: &str, default: bool) -> Result<bool> {
        let flag = self.get(key).map_or(Some(default), Value::as_bool);
        flag.ok_or_else(|| self.bad(key, "true or false"))
    }

    /// The list in `key`. An item for which `read` gives `None` is an error.
    pub(super) fn list<T>(
        self,
        key: &str,
        must_be: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Vec<T>> {
        let list =
            self.get(key).and_then(Value::as_array).ok_or_else(|| self.bad(key, "a list"))?;
        let bad = |at, item| Flaw::bad_value(&format!("{}[{at}]", in_full(key)), item, must_be);
        let items = list.iter().enumerate();
        items.map(|(at, item)| read(item).ok_or_else(|| bad(at, Some(item)))).collect()
    }

    /// The list in `key`, which must have one item for each of the `len` tokens.
    pub(super) fn for_each_token<T>(
        self,
        key: &str,
        len: usize,
        must_be: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Vec<T>> {
        let list = Some(self.list(key, must_be, read)?).filter(|list| list.len() == len);
        list.ok_or_else(|| self.bad(key, &format!("a list of {len}, one for each token")))
    }

    pub(super) fn tokens(self) -> Result<Vec<Token<'a>>> {
        let must_be = format!("a string of at most {LONGEST_TOKEN} bytes");
        let is_short = |text: &&str| text.len() <= LONGEST_TOKEN;
        let texts = self.list("tokens", &must_be, |text| text.as_str().filter(is_short))?;
        let kinds = match self.get("token_type") {
            Some(_) => self.for_each_token("token_type", texts.len(), "from 0 to 6", kind)?,
            None => vec![Kind::Normal; texts.len()],
        };
        let token = |(id, (text, kind)): (u32, (&'a str, Kind))| Token {
            id,
            text,
            kind: if text.is_empty() { Kind::Unused } else { kind },
        };
        Ok((0..).zip(texts.into_iter().zip(kinds)).map(token).collect())
    }

    /// The token whose id is in `key`. If the id is missing or out of range, such as -1, a
    /// SentencePiece vocabulary falls back to llama.cpp's ids: 0 for unknown, 1 and 2 for start
    /// and end.
    pub(super) fn token<'t>(
        self,
        key: &str,
        tokens: &'t [Token<'t>],
    ) -> Result<Option<&'t Token<'t>>> {
        const CUSTOMARY: [&str; 3] = ["unknown_token_id", "bos_token_id", "eos_token_id"];
        let id = self.get(key).map(|id| id.as_i64().ok_or_else(|| self.bad(key, "a token id")));
        let named = id.transpose()?.and_then(|id| tokens.get(usize::try_from(id).ok()?));
        let is_sentencepiece = self.get("model").is_some_and(|model| model == "llama");
        let customary = CUSTOMARY.iter().position(|&name| is_sentencepiece && name == key);
        Ok(named.or_else(|| tokens.get(customary?)))
    }

    pub(super) fn unsupported(self, key: &str, supported: String) -> Flaw {
        let value = brief(&self.get(key).map(Value::to_string).unwrap_or_default());
        Flaw::Unsupported { what: format!("{} = {value}", in_full(key)), supported }
    }

    pub(super) fn bad(self, key: &str, must_be: &str) -> Flaw {
        Flaw::bad_value(&in_full(key), self.get(key), must_be)
    }
}

fn in_full(key: &str) -> String {
    format!("tokenizer.ggml.{key}")
}

fn kind(id: &Value) -> Option<Kind> {
    match id.as_u64()? {
        1 => Some(Kind::Normal),
        // Type 2 marks the token for unknown text, which is treated as a control token like type 3.
        2 | 3 => Some(Kind::Control),
        4 => Some(Kind::Whole),
        0 | 5 => Some(Kind::Unused),
        6 => Some(Kind::Byte),
        _ => None,
    }
}
