//! The `tojson` and `string` filters of chat templates, which behave like Python's `json.dumps` and
//! `str`.
//!
//! Jinja's own `tojson` escapes HTML and uses different spacing, whereas models were trained on the
//! output of `json.dumps`.

use minijinja::value::{Kwargs, Serde, ValueKind};
use minijinja::{Error, ErrorKind, Value};

use crate::mask::STAND_INS;

type Result<T> = std::result::Result<T, Error>;

/// The deepest nesting allowed. A template can build a value that contains itself, which would
/// otherwise overflow the stack.
const DEEPEST: usize = 128;

pub(crate) fn filter(value: &Value, options: Kwargs) -> Result<String> {
    let indent = options.get::<Option<usize>>("indent")?.map(|width| " ".repeat(width.min(64)));
    let (comma, colon) = match options.get::<Option<Vec<String>>>("separators")?.as_deref() {
        Some([comma, colon]) => (comma.clone(), colon.clone()),
        _ => (if indent.is_some() { "," } else { ", " }.to_owned(), ": ".to_owned()),
    };
    let sort_keys = options.get::<Option<bool>>("sort_keys")?.unwrap_or(false);
    let ensure_ascii = options.get::<Option<bool>>("ensure_ascii")?.unwrap_or(false);
    options.assert_all_used()?;
    Style { indent, comma, colon, sort_keys, ensure_ascii }.dump(value, 0)
}

/// `json` with the spaces of `json.dumps`, if it is compact and so lacks them.
pub(crate) fn respaced(json: &str) -> Option<String> {
    let value: serde_json::Value = serde_json::from_str(json).ok()?;
    let (compact, defaults) = (value.to_string(), Kwargs::from_iter::<[(&str, Value); 0]>([]));
    (compact == json).then_some(())?;
    filter(&Value::from(Serde(value)), defaults).ok().filter(|spaced| spaced != json)
}

/// The `string` filter. It writes a very small or large float with an exponent, as Python does.
pub(crate) fn string(value: &Value) -> String {
    let is_float = value.is_number() && !value.is_integer();
    let float = f64::try_from(value.clone()).ok().filter(|_| is_float).map(|it| format!("{it:?}"));
    let parts = float.as_deref().and_then(|float| float.split_once('e'));
    match parts.and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => value.to_string(),
    }
}

struct Style {
    indent: Option<String>,
    comma: String,
    colon: String,
    sort_keys: bool,
    ensure_ascii: bool,
}

impl Style {
    fn dump(&self, value: &Value, depth: usize) -> Result<String> {
        let invalid = |cause: String| Err(Error::new(ErrorKind::InvalidOperation, cause));
        match value.kind() {
            _ if depth > DEEPEST => invalid("this value is nested too deeply for JSON".into()),
            ValueKind::None => Ok("null".into()),
            ValueKind::Bool => Ok(value.is_true().to_string()),
            ValueKind::Number => Ok(string(value)),
            ValueKind::String => Ok(self.quote(value)),
            ValueKind::Seq | ValueKind::Iterable => {
                let items = value.try_iter()?.map(|item| self.dump(&item, depth + 1));
                Ok(format!("[{}]", self.join(items, depth)?))
            }
            ValueKind::Map => {
                let mut keys: Vec<_> = value.try_iter()?.collect();
                if self.sort_keys {
                    keys.sort();
                }
                let entries = keys.iter().map(|key| {
                    let item = self.dump(&value.get_item(key)?, depth + 1)?;
                    Ok(format!("{}{}{item}", self.quote(key), self.colon))
                });
                Ok(format!("{{{}}}", self.join(entries, depth)?))
            }
            kind => invalid(format!("JSON can't hold a value that is {kind}")),
        }
    }

    fn join(&self, items: impl Iterator<Item = Result<String>>, depth: usize) -> Result<String> {
        let items = items.collect::<Result<Vec<_>>>()?;
        Ok(match &self.indent {
            Some(indent) if !items.is_empty() => {
                let outer = format!("\n{}", indent.repeat(depth));
                let between = format!("{}{outer}{indent}", self.comma);
                format!("{outer}{indent}{}{outer}", items.join(&between))
            }
            _ => items.join(&self.comma),
        })
    }

    fn quote(&self, text: &Value) -> String {
        let quoted = serde_json::Value::String(text.to_string()).to_string();
        if !self.ensure_ascii {
            return quoted;
        }
        let escaped = quoted.chars().map(|character| match character {
            // A stand-in must reach the tokenizer as itself, to be turned back into the caller's text.
            _ if character < '\x7f' || STAND_INS.contains(&character) => character.to_string(),
            _ => character
                .encode_utf16(&mut [0; 2])
                .iter()
                .map(|it| format!("\\u{it:04x}"))
                .collect(),
        });
        escaped.collect()
    }
}
