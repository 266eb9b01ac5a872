//! Reads a chat template from a file of the user's, however it was saved or copied.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use laneway_core::{TokenId, unicode};
use laneway_text::{Message, TextError, Tokenizer};
use serde_json::Value;

use crate::watcher::Watcher;
use crate::{LoadError, LoadProgress};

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
    pub fn apply_to(&self, own: Tokenizer, watcher: &Watcher) -> Result<Tokenizer, LoadError> {
        let tokenizer = own.with_chat_template(&self.source).map_err(|it| self.blame(it))?;
        match trial_prompt(&tokenizer) {
            Ok(prompt) => self.warn_of_stray_spaces(&tokenizer, &prompt, watcher),
            // A template may refuse that chat on purpose, as for its lack of a system message.
            Err(TextError::Refused(_)) => {}
            Err(error) => return Err(self.blame(error)),
        }
        Ok(tokenizer)
    }

    /// Spaces at the ends of lines are hard to see. They may be meant, so they are not dropped.
    fn warn_of_stray_spaces(&self, tokenizer: &Tokenizer, prompt: &[TokenId], watcher: &Watcher) {
        let Some(line) = self.first_line(|line| line != line.trim_end()) else { return };
        let tidy: String = self.source.lines().flat_map(|line| [line.trim_end(), "\n"]).collect();
        let tidy = tokenizer.clone().with_chat_template(&tidy).and_then(|it| trial_prompt(&it));
        if tidy.is_ok_and(|tidy| tidy != prompt) {
            let path = self.path.display().to_string();
            let warning =
                format!("The prompts have spaces that end lines of {path}, from line {line} on");
            watcher.report(LoadProgress::notice(&path, warning));
        }
    }

    fn blame(&self, error: TextError) -> LoadError {
        let TextError::Template(cause) = error else { return fault(self.path, error) };
        // Web pages and word processors put these in place of plain spaces and quotes.
        match self.first_line(|line| line.contains(['\u{a0}', '‘', '’', '“', '”'])) {
            Some(line) if cause.contains("syntax error") => fault(
                self.path,
                format!("{cause}; line {line} has a no-break space or a curly quote"),
            ),
            _ => fault(self.path, cause),
        }
    }

    /// The number of the first line for which `holds` is true.
    fn first_line(&self, holds: impl Fn(&str) -> bool) -> Option<usize> {
        self.source.lines().position(holds).map(|index| index + 1)
    }
}

fn trial_prompt(tokenizer: &Tokenizer) -> Result<Vec<TokenId>, TextError> {
    tokenizer.encode_chat([Message::user("Hello.")])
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
    if is_escaped || trimmed.starts_with("\"{") || trimmed.contains("\"chat_template\":") {
        return Err("it looks like JSON, but is not valid: give a whole JSON file, or plain Jinja");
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
            (quoted.trim_matches('"').into(), "looks like JSON"),
            (format!("{quoted},").into(), "looks like JSON"),
            (format!("\"chat_template\": {quoted},").into(), "looks like JSON"),
            (format!("{{\n\"chat_template\": {quoted},\n}}").into(), "looks like JSON"),
            (format!("// mine\n{{\"chat_template\": {quoted}}}").into(), "looks like JSON"),
        ] {
            let error = source_in(&file).unwrap_err();
            assert!(error.contains(cause), "{cause}: {error}");
        }
    }
}
