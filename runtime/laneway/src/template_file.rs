//! Reads a chat template from a file of the user's, however it was saved or copied.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use laneway_core::unicode;
use laneway_text::{Message, TextError, Tokenizer};
use serde_json::Value;

use crate::LoadError;

/// The largest file, in bytes. A `tokenizer_config.json` with many added tokens takes over 1 MiB.
const LARGEST: u64 = 16 << 20;

pub(crate) struct TemplateFile<'a> {
    path: &'a Path,
    source: String,
}

impl<'a> TemplateFile<'a> {
    pub fn read(path: &'a Path) -> Result<Self, LoadError> {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes));
        if read.map_err(|error| fault(path, error))? as u64 > LARGEST {
            return Err(fault(path, format_args!("it is larger than {} MiB", LARGEST >> 20)));
        }
        Ok(Self { path, source: source_in(&bytes).map_err(|cause| fault(path, cause))? })
    }

    /// Gives `tokenizer` this template, and tries it, so that a broken one fails the load and not
    /// every request.
    pub fn apply_to(&self, tokenizer: Tokenizer) -> Result<Tokenizer, LoadError> {
        let tried = tokenizer.with_chat_template(&self.source).and_then(|tokenizer| {
            match tokenizer.encode_chat([Message::user("Hello.")]) {
                // A template may refuse this chat on purpose, as for its lack of a system message.
                Ok(_) | Err(TextError::Refused(_)) => Ok(tokenizer),
                Err(error) => Err(error),
            }
        });
        tried.map_err(|error| match error {
            TextError::Template(cause) => fault(self.path, cause),
            error => fault(self.path, error),
        })
    }
}

fn fault(path: &Path, cause: impl Display) -> LoadError {
    LoadError::ChatTemplate { path: path.to_owned(), cause: cause.to_string() }
}

/// The Jinja source in a file's bytes.
fn source_in(bytes: &[u8]) -> Result<String, String> {
    let text = unicode::decode(bytes);
    if let Some(line) = text.lines().position(|it| it.contains([char::REPLACEMENT_CHARACTER, '\0']))
    {
        return Err(format!("line {} is not UTF-8: save the file in that encoding", line + 1));
    }
    let source = match serde_json::from_str(&text) {
        Ok(json) => source_in_json(&json)?.to_owned(),
        Err(_) => without_margins(&text)?.to_owned(),
    };
    match source.contains("{{") {
        true => Ok(source),
        false if source.trim().is_empty() => Err("it is empty".into()),
        false => Err("it is not Jinja, since it has no {{ ... }}".into()),
    }
}

/// The template in a model's config, or in one string that was copied from there.
fn source_in_json(json: &Value) -> Result<&str, &'static str> {
    let template = match json.get("chat_template").unwrap_or(json) {
        Value::Array(named) => {
            named.iter().find(|it| it["name"] == "default").and_then(|it| it.get("template"))
        }
        only => Some(only),
    };
    template.and_then(Value::as_str).ok_or("it is JSON, but has no default `chat_template`")
}

/// Drops the blank lines that editors and pastes leave before the first statement and after the
/// last. Other text out there would be in every prompt, so the usual accidents are refused.
fn without_margins(text: &str) -> Result<&str, &'static str> {
    let trimmed = text.trim();
    if trimmed.starts_with("```") {
        return Err("it is inside a Markdown fence: delete the lines of ```");
    }
    let is_escaped = !trimmed.contains(['\n', '\r']) && trimmed.contains("%}\\n");
    let is_quoted = trimmed.trim_start_matches('{').trim_start().starts_with('"');
    if is_escaped
        || is_quoted && (trimmed.contains("\"chat_template\"") || trimmed.starts_with("\"{"))
    {
        return Err("it looks like a piece of JSON: give the whole JSON file, or plain Jinja");
    }
    let text = if trimmed.starts_with("{%") || trimmed.starts_with("{#") {
        text.trim_start()
    } else {
        text
    };
    Ok(if trimmed.ends_with("%}") { text.trim_end() } else { text })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const CLEAN: &str = "{% for m in messages %}\n«{{ m.content }}»\n{% endfor %}";

    #[test]
    fn every_way_to_save_a_template_gives_the_same_source() {
        let marked = format!("\u{feff}{CLEAN}");
        let named =
            json!([{"name": "rag", "template": "x"}, {"name": "default", "template": CLEAN}]);
        for file in [
            marked.clone().into_bytes(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            format!("\n \n{CLEAN} \n\n\n").into(),
            json!(CLEAN).to_string().into(),
            json!({"eos_token": "</s>", "chat_template": CLEAN}).to_string().into(),
            json!({"chat_template": named}).to_string().into(),
        ] {
            assert_eq!(source_in(&file).as_deref(), Ok(CLEAN));
        }
    }

    #[test]
    fn whitespace_next_to_text_belongs_to_the_prompt() {
        let source = " {{ messages[0].content }}\nAssistant:\n\n";
        assert_eq!(source_in(source.as_bytes()).as_deref(), Ok(source));
    }

    #[test]
    fn what_is_not_a_template_is_refused_with_the_cause() {
        let quoted = json!(CLEAN).to_string();
        for (file, cause) in [
            (CLEAN.chars().map(|it| it as u8).collect::<Vec<u8>>(), "line 2 is not UTF-8"),
            (CLEAN.encode_utf16().flat_map(u16::to_le_bytes).collect(), "line 1 is not UTF-8"),
            (" \n".into(), "empty"),
            ("<h1>Not Found</h1>".into(), "not Jinja"),
            (format!("```jinja\n{CLEAN}\n```\n").into(), "Markdown"),
            (r#"{"eos_token": "</s>"}"#.into(), "no default `chat_template`"),
            (quoted.trim_matches('"').into(), "piece of JSON"),
            (format!("{quoted},").into(), "piece of JSON"),
            (format!("\"chat_template\": {quoted},").into(), "piece of JSON"),
            (format!("{{\n\"chat_template\": {quoted},\n}}").into(), "piece of JSON"),
        ] {
            let error = source_in(&file).unwrap_err();
            assert!(error.contains(cause), "{cause}: {error}");
        }
    }
}
