//! Reads a request's optional fields, from either the keys of a JSON line or the columns of a CSV
//! row.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use laneway_core::{Picture, ReplyFormat, Request, Rows, Tokens};
use serde_json::{Map, Value};

use super::LONGEST_SPAN;
use super::entry::{Cancel, Entry};
use super::links::Link;
use super::number::Numbers;
use super::text::{is_named, quoted};
use super::times::microseconds;

pub(super) struct Fields<'a> {
    pub(super) values: &'a Map<String, Value>,
    /// How to parse a number that is given as text, as every CSV cell is.
    pub(super) numbers: Numbers,
}

impl<'a> Fields<'a> {
    pub(super) fn json(values: &'a Map<String, Value>) -> Self {
        Self { values, numbers: Numbers::PLAIN }
    }

    /// Sets on `entry` every optional field that is present.
    pub(super) fn describe(&self, mut entry: Entry) -> Result<Entry, String> {
        entry.blocks =
            self.list("hash_ids", |id| id.as_u64().or_else(|| Some(self.whole(id)? as u64)))?;
        entry.rank = self.count("arrival")?.unwrap_or_default();
        let after_tokens = self.count("cancel_after_tokens")?;
        entry.cancel = Cancel { after: self.time("cancel_after_ms")?, after_tokens };
        (entry.name, entry.follows) = (self.name("name")?, self.link()?);
        let known = entry.template.as_deref().cloned().unwrap_or_default();
        let template = self.template(known.clone())?;
        if template != known {
            entry.template = Some(Arc::new(template));
        }
        Ok(entry)
    }

    fn link(&self) -> Result<Option<Link>, String> {
        // This time keeps its nanoseconds, because it counts from an ending on the engine's clock.
        let after = self.read("after_ms", |value| {
            let after = Duration::from_nanos((self.amount(value)? * 1e6).round() as u64);
            (after <= LONGEST_SPAN)
                .then_some(after)
                .ok_or_else(|| must_be(value, "under 100 years"))
        });
        let (after, kept) = (after?.unwrap_or_default(), self.count("kept_tokens")?.map(Tokens));
        match self.name("follows")? {
            Some(name) => Ok(Some(Link { name, after, kept })),
            None if !after.is_zero() => Err("it has after_ms, but follows no row".into()),
            None if kept > Some(Tokens::ZERO) => {
                Err("it has kept_tokens, but follows no row".into())
            }
            None => Ok(None),
        }
    }

    /// Reads a row's name, unless it is empty. pandas writes 7 as 7.0 in a column that has empty
    /// cells, as `follows` does, so those are the same name.
    pub(super) fn name(&self, key: &str) -> Result<Option<Arc<str>>, String> {
        let name = self.text(key)?.filter(|name| !name.is_empty());
        let whole = name.as_deref().and_then(|name| name.strip_suffix(".0"));
        Ok(whole.filter(|it| it.parse::<u64>().is_ok()).map(Arc::from).or(name))
    }

    fn template(&self, mut request: Request) -> Result<Request, String> {
        request.tenant = self.text("tenant")?;
        request.conversation = self.text("conversation")?.or(request.conversation);
        request.variant = self.text("variant")?;
        let priority = self.read("priority", |value| {
            let priority = self.whole(value).and_then(|it| it.try_into().ok());
            priority.ok_or_else(|| must_be(value, "a whole number"))
        });
        request.priority = priority?.unwrap_or_default();
        request.max_tokens = self.count("max_tokens")?.map(Tokens);
        request.first_token_target = self.time("first_token_target_ms")?;
        request.per_token_target = self.time("per_token_target_ms")?;
        request.timeout = self.time("timeout_ms")?;
        let labels = self.read("labels", |value| {
            let label =
                |(name, value): (&String, _)| Some((Arc::from(&name[..]), self.word(value)?));
            let labels = nested(value).as_object().and_then(|it| it.iter().map(label).collect());
            labels.ok_or_else(|| must_be(value, "a JSON object of texts"))
        });
        request.labels.append(&mut labels?.unwrap_or_default());
        request.pictures = self.list("pictures", |picture| {
            let [at, rows] = &picture.as_array()?[..] else { return None };
            let [at, rows] = [at, rows].map(|it| u32::try_from(self.whole(it)?).ok());
            Some(Picture::new(Tokens(at?), Rows(rows?), [0; 32]))
        })?;
        request.reply_format = self.text("tool")?.map(ReplyFormat::calling);
        let scored_from = self.count("score_from")?.into_iter();
        Ok(scored_from.fold(request, |request, from| request.score_prompt_from(Tokens(from), 0)))
    }

    /// Parses the field `name`, unless it is absent or null. An error from `parse` continues a
    /// sentence that begins with the field's name.
    fn read<T>(
        &self,
        name: &str,
        parse: impl Fn(&Value) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let alike = || Some(self.values.iter().find(|(other, _)| is_named(other, name))?.1);
        let value = self.values.get(name).or_else(alike).filter(|value| !value.is_null());
        value.map(parse).transpose().map_err(|cause| format!("{name} {cause}"))
    }

    fn text(&self, name: &str) -> Result<Option<Arc<str>>, String> {
        self.read(name, |value| self.word(value).ok_or_else(|| must_be(value, "text")))
    }

    fn list<T>(&self, name: &str, read: impl Fn(&Value) -> Option<T>) -> Result<Vec<T>, String> {
        let item =
            |it: &Value| read(it).ok_or_else(|| format!("can't hold {}", quoted(&plain(it))));
        let items = self.read(name, |value| match &*nested(value) {
            Value::Array(items) => items.iter().map(item).collect(),
            other => Err(must_be(other, "a JSON list")),
        });
        items.map(Option::unwrap_or_default)
    }

    pub(super) fn count(&self, name: &str) -> Result<Option<u32>, String> {
        self.read(name, |value| self.numbers.count(plain(value).trim()))
    }

    /// Reads the field `name` as a time in milliseconds.
    pub(super) fn time(&self, name: &str) -> Result<Option<Duration>, String> {
        self.read(name, |value| Ok(microseconds(self.amount(value)? / 1e3)))
    }

    fn amount(&self, value: &Value) -> Result<f64, String> {
        self.numbers.amount(plain(value).trim())
    }

    /// Reads text, or a number that serves as a name. pandas writes the tenant 7 as 7.0 if any
    /// other row lacks a tenant, so a whole number loses its fraction.
    fn word(&self, value: &Value) -> Option<Arc<str>> {
        match value {
            Value::Number(_) if let Some(whole) = self.whole(value) => {
                Some(whole.to_string().into())
            }
            Value::Number(_) | Value::String(_) => Some(plain(value).into()),
            _ => None,
        }
    }

    /// Reads a signed whole number from an integer, a float or text. A float must be small enough
    /// to be exact.
    fn whole(&self, value: &Value) -> Option<i64> {
        // JSON always has a decimal point, even in a cell of a file that has decimal commas.
        let float = || value.as_f64().or_else(|| self.numbers.signed(value.as_str()?.trim()).ok());
        let is_whole = |it: &f64| it.fract() == 0.0 && it.abs() <= (1_u64 << 53) as f64;
        value.as_i64().or_else(|| float().filter(is_whole).map(|it| it as i64))
    }
}

/// If `value` is text that holds JSON, as a CSV cell does for a list or an object, parses it.
fn nested(value: &Value) -> Cow<'_, Value> {
    let parsed = value.as_str().and_then(|text| serde_json::from_str(text).ok());
    parsed.map_or(Cow::Borrowed(value), Cow::Owned)
}

/// `value` as a CSV cell would hold it: text without its quotes, and anything else as JSON.
fn plain(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed)
}

/// The cause of an error, for a `value` that is not of the `kind` that its field holds.
fn must_be(value: &Value, kind: &str) -> String {
    format!("is {}, and must be {kind}", quoted(&plain(value)))
}
