//! Reads a request's optional fields, from either the keys of a JSON line or the columns of a CSV
//! row.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use laneway_core::{Picture, Request, Rows, Tokens};
use serde_json::{Map, Value};

use super::entry::{Cancel, Entry};
use super::number::{self, Numbers};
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
            self.list("hash_ids", |id| id.as_u64().or(self.whole(id).map(i64::cast_unsigned)))?;
        entry.rank = self.count("arrival")?.unwrap_or_default();
        let after_tokens = self.count("cancel_after_tokens")?.map(Cancel::AfterTokens);
        entry.cancel = after_tokens.or(self.time("cancel_after_ms")?.map(Cancel::After));
        let known = entry.template.as_deref().cloned().unwrap_or_default();
        let template = self.template(known.clone())?;
        if template != known {
            entry.template = Some(Arc::new(template));
        }
        Ok(entry)
    }

    fn template(&self, mut request: Request) -> Result<Request, String> {
        let text = |value: &Value| match value {
            Value::String(text) => Some(Arc::from(&text[..])),
            // pandas writes the tenant 7 as 7.0 if any other row lacks a tenant, so normalise that.
            Value::Number(number) => {
                Some(self.whole(value).map_or(number.to_string(), |it| it.to_string()).into())
            }
            _ => None,
        };
        request.tenant = self.typed("tenant", "text", text)?;
        request.conversation = self.typed("conversation", "text", text)?.or(request.conversation);
        request.variant = self.typed("variant", "text", text)?;
        let priority =
            self.typed("priority", "a whole number", |it| self.whole(it)?.try_into().ok());
        request.priority = priority?.unwrap_or_default();
        request.max_tokens = self.count("max_tokens")?.map(Tokens);
        request.first_token_target = self.time("first_token_target_ms")?;
        request.per_token_target = self.time("per_token_target_ms")?;
        request.timeout = self.time("timeout_ms")?;
        let labels = self.typed("labels", "a JSON object of texts", |labels| {
            let label = |(name, value): (&String, _)| Some((Arc::from(&name[..]), text(value)?));
            nested(labels).as_object()?.iter().map(label).collect::<Option<Vec<_>>>()
        });
        request.labels.extend(labels?.into_iter().flatten());
        request.pictures = self.list("pictures", |picture| {
            let [at, rows] = &picture.as_array()?[..] else { return None };
            let [at, rows] = [at, rows].map(|it| u32::try_from(self.whole(it)?).ok());
            Some(Picture::new(Tokens(at?), Rows(rows?), [0; 32]))
        })?;
        Ok(request)
    }

    fn get(&self, name: &str) -> Option<&Value> {
        let alike =
            || self.values.iter().find(|(other, _)| is_named(other, name)).map(|(_, value)| value);
        self.values.get(name).or_else(alike).filter(|value| !value.is_null())
    }

    fn typed<T>(
        &self,
        name: &str,
        kind: &str,
        read: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let wrong = |value: &Value| format!("{name} is {}, and must be {kind}", shown(value));
        self.get(name).map(|value| read(value).ok_or_else(|| wrong(value))).transpose()
    }

    fn list<T>(&self, name: &str, read: impl Fn(&Value) -> Option<T>) -> Result<Vec<T>, String> {
        let item = |item| read(item).ok_or_else(|| format!("{name} can't hold {}", shown(item)));
        let Some(value) = self.get(name).map(nested) else { return Ok(Vec::new()) };
        let wrong = || format!("{name} is {}, and must be a JSON list", shown(&value));
        value.as_array().ok_or_else(wrong)?.iter().map(item).collect()
    }

    pub(super) fn count(&self, name: &str) -> Result<Option<u32>, String> {
        let count = |value| {
            number::count(self.amount(value)?).map_err(|how| format!("is {}, {how}", shown(value)))
        };
        self.get(name).map(count).transpose().map_err(|cause| format!("{name} {cause}"))
    }

    /// Reads the field `name` as a time in milliseconds.
    pub(super) fn time(&self, name: &str) -> Result<Option<Duration>, String> {
        let time = self.get(name).map(|value| Ok(microseconds(self.amount(value)? / 1e3)));
        time.transpose().map_err(|cause: String| format!("{name} {cause}"))
    }

    fn amount(&self, value: &Value) -> Result<f64, String> {
        match value {
            Value::String(text) => self.numbers.amount(text.trim()),
            _ => match value.as_f64() {
                Some(amount) if amount >= 0.0 => Ok(amount),
                _ => Numbers::PLAIN.amount(&value.to_string()),
            },
        }
    }

    /// Reads a signed whole number from an integer, a float or text. A float must be small enough
    /// to be exact.
    fn whole(&self, value: &Value) -> Option<i64> {
        let float = || match value {
            Value::String(text) => self.numbers.signed(text.trim()).ok(),
            _ => value.as_f64(),
        };
        let is_whole = |it: &f64| it.fract() == 0.0 && it.abs() <= (1_u64 << 53) as f64;
        value.as_i64().or_else(|| float().filter(is_whole).map(|it| it as i64))
    }
}

/// If `value` is text that holds JSON, as a CSV cell does for a list or an object, parses it.
fn nested(value: &Value) -> Cow<'_, Value> {
    let parsed = value.as_str().and_then(|text| serde_json::from_str(text).ok());
    parsed.map_or(Cow::Borrowed(value), Cow::Owned)
}

fn shown(value: &Value) -> String {
    value.as_str().map_or_else(|| quoted(&value.to_string()), quoted)
}
