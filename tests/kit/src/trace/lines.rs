//! The formats with a JSON object on each line: Mooncake's, and recordings, which add keys to it.

use std::sync::Arc;
use std::time::Duration;

use laneway_engine::{Picture, Request, Rows, Tokens};
use serde_json::{Map, Value};

use super::entry::{Cancel, Entry};
use super::keys::{HEADER, REQUEST, strays};
use super::number::{self, Numbers};
use super::text::{PREAMBLE, is_fence, is_named, quoted};
use super::times::microseconds;
use super::{Format, Notes, Trace, TraceError, at};

/// The version of the recordings that are read and written.
pub(super) const VERSION: u32 = 1;

pub(super) const MOONCAKE_BLOCK: Tokens = Tokens(512);

pub(super) fn are_json(text: &str) -> bool {
    text.lines().take(PREAMBLE).any(is_json)
}

fn is_json(line: &str) -> bool {
    line.trim_start().trim_start_matches('[').starts_with('{')
}

pub(super) fn read(text: &str, notes: &mut Notes) -> Result<Trace, TraceError> {
    let mut trace = Trace::new(Format::Mooncake, Vec::new(), MOONCAKE_BLOCK);
    let lines = (1..).zip(text.lines().map(|line| line.trim().trim_start_matches('\u{feff}')));
    let mut has_begun = false;
    for (line, text) in lines.filter(|(_, text)| !text.is_empty() && !is_fence(text)) {
        // The end of a request's line that has lost its start is no title.
        let is_title = !has_begun && !text.starts_with('[') && !text.contains(['{', '}']);
        if is_title || text.starts_with('#') || text.starts_with("//") {
            notes.add(line, "skipped, as it is a title or a comment");
            continue;
        }
        let object = Object::parse(text).map_err(at(line))?;
        match object.count("laneway_trace").map_err(at(line))? {
            None => {
                // Mooncake's format is not ours to close, so there a key may be someone else's.
                for stray in strays(&object.0, REQUEST) {
                    if trace.format == Format::Recording {
                        return Err(at(line)(stray.remark));
                    } else if stray.is_near {
                        notes.add(line, stray.remark);
                    }
                }
                let entry = object.entry().map_err(at(line))?;
                if entry.blocks.len() > entry.prompt.get().div_ceil(trace.block.get()) {
                    notes.add(line, "the prompt ends before its hash_ids do; the rest are unused");
                }
                trace.entries.push(entry.noted(line, notes));
            }
            Some(_) if has_begun => return Err(at(line)("a second trace begins here".into())),
            Some(version) => {
                trace.block = object.block(version).map_err(at(line))?;
                trace.format = Format::Recording;
            }
        }
        has_begun = true;
    }
    Ok(trace)
}

struct Object(Map<String, Value>);

impl Object {
    fn parse(line: &str) -> Result<Self, String> {
        if line.starts_with('[') {
            return Err(
                "this is a JSON array: put one object on each line, as `jq -c .[]` does".into()
            );
        }
        serde_json::from_str(line.trim_end_matches(',')).map(Self).map_err(|error| {
            let message = error.to_string();
            let cause = message.rsplit_once(" at line").map_or(&message[..], |(cause, _)| cause);
            let cause: String = cause.chars().take(100).collect();
            format!("it is not one whole JSON object: {cause} at column {}", error.column())
        })
    }

    /// The tokens in a block of the recording that this is the header of.
    fn block(&self, version: u32) -> Result<Tokens, String> {
        if version != VERSION {
            return Err(format!("the recording is of version {version}, and this reads {VERSION}"));
        }
        if let Some(stray) = strays(&self.0, HEADER).next() {
            return Err(stray.remark);
        }
        let block = self.count("block")?.filter(|&block| block > 0);
        block.map(Tokens).ok_or_else(|| "block must be 1 or more".into())
    }

    fn entry(&self) -> Result<Entry, String> {
        let missing = |name| format!("it has no {name}");
        let length = |name| self.count(name)?.map(Tokens).ok_or_else(|| missing(name));
        let at = self.time("timestamp")?.ok_or_else(|| missing("timestamp"))?;
        let mut entry = Entry::new(at, length("input_length")?, length("output_length")?);
        entry.blocks = self.list("hash_ids", |id| {
            let whole = id.as_u64().or(id.as_i64().map(i64::cast_unsigned));
            whole.or_else(|| Some(count(id).ok()?.into()))
        })?;
        entry.rank = self.count("arrival")?.unwrap_or_default();
        let after_tokens = self.count("cancel_after_tokens")?.map(Cancel::AfterTokens);
        entry.cancel = after_tokens.or(self.time("cancel_after_ms")?.map(Cancel::After));
        let template = self.template()?;
        entry.template = (template != Request::default()).then(|| Arc::new(template));
        Ok(entry)
    }

    fn template(&self) -> Result<Request, String> {
        let text = |value: &Value| match value {
            Value::String(text) => Some(Arc::from(&text[..])),
            Value::Number(number) => Some(number.to_string().into()),
            _ => None,
        };
        let mut request = Request::default();
        request.tenant = self.typed("tenant", "text", text)?;
        request.conversation = self.typed("conversation", "text", text)?;
        request.variant = self.typed("variant", "text", text)?;
        let priority = self.typed("priority", "a whole number", |it| it.as_i64()?.try_into().ok());
        request.priority = priority?.unwrap_or_default();
        request.first_token_target = self.time("first_token_target_ms")?;
        request.per_token_target = self.time("per_token_target_ms")?;
        request.timeout = self.time("timeout_ms")?;
        let labels = self.typed("labels", "an object of texts", |labels| {
            labels
                .as_object()?
                .iter()
                .map(|(name, it)| Some((name[..].into(), text(it)?)))
                .collect()
        });
        request.labels = labels?.unwrap_or_default();
        request.pictures = self.list("pictures", |picture| {
            let [at, rows] = &picture.as_array()?[..] else { return None };
            Some(Picture::new(Tokens(count(at).ok()?), Rows(count(rows).ok()?), [0; 32]))
        })?;
        Ok(request)
    }

    fn get(&self, name: &str) -> Option<&Value> {
        let alike =
            || self.0.iter().find(|(other, _)| is_named(other, name)).map(|(_, value)| value);
        self.0.get(name).or_else(alike).filter(|value| !value.is_null())
    }

    fn typed<'a, T>(
        &'a self,
        name: &str,
        kind: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let read = |value| read(value).ok_or_else(|| format!("{name} must be {kind}"));
        self.get(name).map(read).transpose()
    }

    fn list<T>(&self, name: &str, read: impl Fn(&Value) -> Option<T>) -> Result<Vec<T>, String> {
        let items = self.typed(name, "a list", Value::as_array)?.into_iter().flatten();
        let wrong = |item: &Value| format!("{name} can't hold {}", quoted(&item.to_string()));
        items.map(|item| read(item).ok_or_else(|| wrong(item))).collect()
    }

    fn count(&self, name: &str) -> Result<Option<u32>, String> {
        self.get(name).map(count).transpose().map_err(|cause| format!("{name} {cause}"))
    }

    /// A time in milliseconds.
    fn time(&self, name: &str) -> Result<Option<Duration>, String> {
        let time = self.get(name).map(|value| Ok(microseconds(amount(value)? / 1e3)));
        time.transpose().map_err(|cause: String| format!("{name} {cause}"))
    }
}

fn amount(value: &Value) -> Result<f64, String> {
    match value {
        Value::String(text) => Numbers::PLAIN.amount(text.trim()),
        _ => match value.as_f64() {
            Some(amount) if amount >= 0.0 => Ok(amount),
            _ => Numbers::PLAIN.amount(&value.to_string()),
        },
    }
}

fn count(value: &Value) -> Result<u32, String> {
    number::count(amount(value)?).map_err(|how| format!("is {}, {how}", quoted(&value.to_string())))
}
